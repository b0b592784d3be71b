"""The state of a run, read without disturbing it."""

from pathlib import Path
from typing import Any

from ..shared.errors import UserError
from ..shared.run.directory import SERVICES, Run, ServiceName
from ..shared.run.heartbeat import read_heartbeat
from ..shared.run.history import History
from ..shared.run.locks import is_held
from ..shared.run.publish import Published
from ..shared.settings import Settings
from .problems import advice, failures

_REFRESH_FIELDS = (
    "generation",
    "source_step",
    "seconds",
    "metrics",
    "approximate",
    "arithmetic",
    "overlap",
    "hardness",
)


def status(run: str | Path) -> dict[str, Any]:
    """What `ance status --json` prints."""
    return StatusReader(Run(run)).read()


class StatusReader:
    """For reading again and again: it keeps its place in the logs."""

    def __init__(self, run: Run) -> None:
        self._run, self._history = run, History(run)

    def read(self) -> dict[str, Any]:
        run = self._run
        if not run.status.is_dir() and not run.is_prepared:
            raise UserError(f"{run.root} is not a run. Check the path, or start one with `ance run`.")
        settings = run.settings() if run.is_prepared else Settings()
        services = {name: self._service(name, settings) for name in SERVICES}
        report = {"state": "stopped", "step": 0, "steps": settings.train.steps, "metric": settings.mining.metric}
        report |= services | {"best": None, "bm25": None, "refreshes": []}
        is_finished = run.is_prepared and self._history.is_finished(settings)
        if run.is_prepared:
            report |= self._progress(settings, services["trainer"])
            services["trainer"]["finished"] = self._history.last_step(settings) in self._history.checkpoints()
            services["inferencer"]["finished"] = is_finished
        for service in services.values():
            service["healthy"] = (service["alive"] and not service["hung"]) or service.get("finished", False)
        if is_finished:
            report["state"] = "finished"
        elif any(service["alive"] for service in services.values()):
            report["state"] = "running"
        elif any(service.get("error") for service in services.values()):
            report["state"] = "failed"
        return report | {"problems": ([] if is_finished else failures(report)) + advice(report, settings)}

    def _service(self, name: ServiceName, settings: Settings) -> dict[str, Any]:
        is_alive, beat = is_held(self._run.lock(name)), read_heartbeat(self._run.heartbeat(name))
        is_hung = is_alive and not beat.get("exited") and beat.get("stalled_seconds", 0) > settings.machine.hung_after
        return {"alive": is_alive, "pid": None, "hung": is_hung} | beat

    def _progress(self, settings: Settings, trainer: dict[str, Any]) -> dict[str, Any]:
        history = self._history
        saved = max(history.checkpoints(), default=0)
        adopted, best = history.adoptions(), history.best(settings)
        refreshes = [
            {key: event.get(key) for key in _REFRESH_FIELDS}
            | {"adopted_at_step": adopted.get(event.get("generation") or 0)}
            for event in history.scores().values()
        ]
        bm25 = self._run.generation(0)
        return {
            "step": trainer.get("step", saved) if trainer["alive"] else saved,
            "best": best
            and {"step": best.meta["source_step"], **{key: best.meta[key] for key in ("metrics", "approximate")}},
            "bm25": Published.open(bm25).meta["metrics"] if bm25.exists() else None,
            "refreshes": refreshes,
        }
