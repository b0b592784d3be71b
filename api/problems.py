"""What needs the user's attention in a run's status, in words."""

from typing import Any

from ..shared.run.directory import SERVICES
from ..shared.settings import Settings

_WORSE_BY = 0.01  # more than the mining vectors can account for
_TOO_EASY = 0.01  # the hardest negatives' share of the softmax
_MIN_SECONDS_WAITED = 30


def failures(report: dict[str, Any]) -> list[str]:
    problems = []
    for name in SERVICES:
        service = report[name]
        if service["hung"]:
            problems.append(
                f"The {name} is hung: no progress for {service['stalled_seconds']:.0f} s. Kill it and start it again."
            )
        elif not service["alive"] and service.get("error"):
            problems.append(f"The {name} failed: {service['error']}")
        elif not service["healthy"] and service["pid"] and not service.get("exited"):
            problems.append(f"The {name} was killed. The same command resumes it.")
        elif not service["healthy"] and report["state"] == "running" and report["step"]:
            problems.append(f"The {name} is not running. Start it with `ance {name}`.")
    return problems


def advice(report: dict[str, Any], settings: Settings) -> list[str]:
    found, trainer, refreshes = [], report["trainer"], report["refreshes"]
    if len(refreshes) > 1 and refreshes[0]["source_step"] == 0:
        first, last = (refreshes[place]["metrics"][report["metric"]] for place in (0, -1))
        if last < first - _WORSE_BY:
            found.append(
                f"The model is worse than where it began: dev {report['metric']} {last:.3f}, from {first:.3f}. "
                "Export takes the best step. Try a lower train.lr, or denoise.teacher if labels are missing."
            )
    waited, trained = trainer.get("seconds_waited", 0), trainer.get("seconds_trained", 0)
    if waited > max(trained, _MIN_SECONDS_WAITED) and settings.mining.lag != 0 and report["state"] != "finished":
        found.append(
            f"The trainer has spent {waited / (waited + trained):.0%} of its time waiting for negatives. "
            "Give the inferencer more GPUs, with machine.inferencer_ranks."
        )
    hardness = [refresh["hardness"] for refresh in refreshes if refresh["hardness"] is not None]
    if hardness and hardness[-1] < _TOO_EASY:
        found.append(
            "The negatives are too easy: even the hardest give almost no gradient. Add queries or passages, or stop."
        )
    return found
