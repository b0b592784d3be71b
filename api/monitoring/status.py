"""The state of a run, read without disturbing it."""

from pathlib import Path
from typing import Any

from ...shared.errors import UserError
from ...shared.run import policy
from ...shared.run.directory import SERVICES, Run, ServiceName
from ...shared.run.history import History
from ...shared.run.state import RunState, Score
from ...shared.service.heartbeat import read_heartbeat
from ...shared.settings.schema import Settings
from ...shared.storage.publish import Published
from .problems import advice, failures

_REFRESH_FIELDS = ("generation", "source_step", "began", "seconds", "passages", "arithmetic", "overlap", "hardness")


def status(run: str | Path) -> dict[str, Any]:
    """What `ance status --json` prints."""
    return StatusReader(Run(run)).read()


class StatusReader:
    """For reading again and again: it keeps its place in the logs."""

    def __init__(self, run: Run) -> None:
        self._run, self._history = run, History(run)

    def read(self) -> dict[str, Any]:
        run = self._run
        if not run.is_begun:
            raise UserError(f"{run.root} is not a run. Check the path, or start one with `ance run`.")
        settings = run.settings() if run.is_prepared else Settings()
        services = {name: self._service(name, settings) for name in SERVICES}
        report = {"state": "stopped", "step": 0, "steps": settings.train.steps, "metric": settings.mining.metric}
        report |= services | {"best": None, "baseline": None, "bm25": None, "mined_share": None, "refreshes": []}
        state = self._history.state() if run.is_prepared else None
        is_finished = bool(state and policy.is_finished(state))
        if state:
            report |= self._progress(state, services["trainer"])
            services["trainer"]["finished"], services["inferencer"]["finished"] = policy.is_trained(state), is_finished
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
        is_alive, beat = self._run.is_running(name), read_heartbeat(self._run.heartbeat(name))
        is_hung = is_alive and not beat.get("exited") and beat.get("stalled_seconds", 0) > settings.machine.hung_after
        return {"alive": is_alive, "pid": None, "hung": is_hung} | beat

    def _progress(self, state: RunState, trainer: dict[str, Any]) -> dict[str, Any]:
        saved, adopted, best = max(state.checkpoints, default=0), self._history.adoptions(state), policy.best(state)
        refreshes = [
            {key: getattr(result, key) for key in _REFRESH_FIELDS}
            | _shown(result.score)
            | {"adopted_at_step": adopted.get(result.generation or 0)}
            for result in state.results.values()
        ]
        bm25, blend = self._run.generation(0), best and best.score.blend
        step, start = trainer.get("step", saved) if trainer["alive"] else saved, state.schedule.warm_start
        first_mined = min([step, *adopted.values()])
        return {
            "step": step,
            "mined_share": round((step - first_mined) / (step - start), 4) if step > start else None,
            "best": best and {"step": best.source_step, "blend": blend and blend._asdict()} | _shown(best.score),
            "baseline": state.baseline and {"metrics": state.baseline.metrics},
            "bm25": Published.open(bm25).meta["metrics"] if bm25.exists() else None,
            "refreshes": refreshes,
        }


def _shown(score: Score | None) -> dict[str, Any]:
    return {"metrics": score and score.metrics, "approximate": not score or score.approximate}
