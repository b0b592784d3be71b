"""What needs the user's attention in a run's status, in words."""

from typing import Any

from ...shared.run.directory import SERVICES
from ...shared.run.state import Blend
from ...shared.settings.schema import Settings

_WORSE_BY = 0.01  # more than the mining vectors can account for
_TOO_EASY = 0.01  # the hardest negatives' share of the softmax
_MIN_SECONDS_WAITED = 30


def failures(report: dict[str, Any]) -> list[str]:
    problems = []
    for name in SERVICES:
        service = report[name]
        if service["hung"]:
            problems.append(
                f"The {name} is hung: no progress for {service['stalled_seconds']:.0f} s. Kill it if it does not end."
            )
        elif not service["alive"] and service.get("error"):
            problems.append(f"The {name} failed: {service['error']}")
        elif not service["healthy"] and service["pid"] and not service.get("exited"):
            problems.append(f"The {name} was killed. The same command resumes it.")
        elif not service["healthy"] and report["state"] == "running" and report["step"]:
            problems.append(f"The {name} is not running. Start it with `ance {name}`.")
    return problems


def comparison(step: int, metrics: dict[str, float], baseline: dict[str, float] | None, metric: str) -> str:
    """A model beside the one that the run started from."""
    own = f"step {step:,}: dev {metric} {metrics[metric]:.3f}"
    if not baseline:
        return f"{own}. The run has no score for the untouched starting model; `ance eval --split dev` gives one."
    gain = metrics[metric] - baseline[metric]
    verdict = " It is worse than the starting model." if gain < 0 else " It is no better than the starting model."
    untrained = " Step 0 has had no training." * (step == 0)
    return f"{own}, against {baseline[metric]:.3f} for the untouched starting model.{verdict * (gain <= 0)}{untrained}"


def blending(blend: Blend) -> str:
    return (
        f"It is blended with the starting weights: it keeps {blend.words:.0%} of training's change to the word "
        f"embeddings, and {blend.rest:.0%} of the rest."
    )


def advice(report: dict[str, Any], settings: Settings) -> list[str]:
    found, trainer, refreshes, metric = [], report["trainer"], report["refreshes"], report["metric"]
    scores = [refresh["metrics"][metric] for refresh in refreshes if refresh["metrics"] and refresh["source_step"]]
    best, baseline = report["best"], report["baseline"] and report["baseline"]["metrics"]
    cure = "Try a lower train.lr, longer texts, or denoise.teacher if labels are missing."
    if report["state"] == "finished" and best and baseline and best["metrics"][metric] <= baseline[metric]:
        said = comparison(best["step"], best["metrics"], baseline, metric)
        found.append(f"Nothing beat the starting model. The best is {said} {cure}")
    elif baseline and scores and not (best and best["blend"]) and scores[-1] < baseline[metric] - _WORSE_BY:
        found.append(
            f"The latest model is worse than the starting model: dev {metric} {scores[-1]:.3f}, against "
            f"{baseline[metric]:.3f}. Export takes the best step. {cure}"
        )
    waited, trained = trainer.get("seconds_waited", 0), trainer.get("seconds_trained", 0)
    if waited > max(trained, _MIN_SECONDS_WAITED) and not settings.mining.take_turns and report["state"] != "finished":
        found.append(
            f"The trainer has spent {waited / (waited + trained):.0%} of its time waiting for negatives. "
            "Give the inferencer more GPUs, or raise mining.max_staleness in a new run."
        )
    hardness = [refresh["hardness"] for refresh in refreshes if refresh["hardness"] is not None]
    if hardness and hardness[-1] < _TOO_EASY:
        found.append(
            "The negatives are too easy: even the hardest give almost no gradient. Add queries or passages, or stop."
        )
    return found
