"""What a run of format 1 holds in other places or forms. Its dev scores are in its logs."""

from pathlib import Path
from typing import Any

from ..storage.events import EventReader
from .directory import Run, ServiceName


def results(run: Run) -> dict[int, tuple[dict[str, Any], dict[str, Any]]]:
    """The manifest and the details that each would have in `scores/`, by number."""
    settings, origin = run.read_config()
    if origin["format"] > 1:
        return {}
    details: dict[tuple[str, bool], dict[str, Any]] = {}
    for event in EventReader(run.log("details")).read():
        if event["event"] == "details":
            key = event.pop("source_digest"), event.pop("approximate")
            own = {name: value for name, value in event.items() if name not in ("event", "time", "source_step")}
            details[key] = details.get(key, {}) | own
    found = {}
    for event in EventReader(run.log("inferencer")).read():
        if event["event"] == "scored":
            digest = event["source_digest"]
            own = details.get((digest, True), {}) | details.get((digest, event["approximate"]), {})
            found[len(found) + 1] = with_score(event, settings.mining.metric), own
    return found


def with_score(meta: dict[str, Any], metric: str) -> dict[str, Any]:
    if "score" in meta:
        return meta
    score = {"metrics": meta["metrics"], "approximate": meta["approximate"], "standing": meta["metrics"][metric]}
    return meta | {"score": score}


def choices(run: Run, service: ServiceName) -> Path:
    return run.status / f"{service}-choices.json"


def parameter_name(name: str) -> str:
    """As the optimiser's state calls it now."""
    return (
        name.replace("backbone.", "transformer.", 1)
        if name.startswith(("backbone.", "query_tower.backbone."))
        else name
    )
