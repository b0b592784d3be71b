"""What a run has done so far, derived from its folders and logs.

Each checkpoint names its ancestors by digest, so the newest one defines the run's lineage. Whatever was mined or scored
from a checkpoint outside that lineage was rolled back, and is void.
"""

from dataclasses import replace
from typing import Any

from ..settings import Settings
from .directory import Run
from .events import EventReader
from .publish import Published


class History:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._inferencer_log, self._trainer_log = EventReader(run.log("inferencer")), EventReader(run.log("trainer"))
        self._adopted: dict[int, int] = {}
        self._scores: dict[str, dict[str, Any]] = {}

    def checkpoints(self) -> dict[int, Published]:
        return self.run.listing(self.run.checkpoints).whole

    def lineage(self) -> set[str]:
        checkpoints = self.checkpoints()
        if not checkpoints:
            return set()
        newest = checkpoints[max(checkpoints)]
        return {*newest.meta["ancestors"], newest.digest}

    def generations(self) -> dict[int, Published]:
        """The mined generations that are not void, by number."""
        listed = self.run.listing(self.run.negatives).whole
        lineage = self.lineage()
        return {number: found for number, found in listed.items() if found.meta["source_digest"] in lineage}

    def scores(self) -> dict[int, dict[str, Any]]:
        """The latest `scored` event of every checkpoint in the lineage, by step."""
        for event in self._inferencer_log.read():
            if event["event"] == "scored":
                self._scores[event["source_digest"]] = self._scores.get(event["source_digest"], {}) | event
        lineage = self.lineage()
        current = [event for digest, event in self._scores.items() if digest in lineage]
        return {event["source_step"]: event for event in sorted(current, key=lambda event: event["source_step"])}

    def details(self) -> dict[int, dict[str, Any]]:
        """By step: the dev score distribution, and what the negatives were like."""
        found: dict[int, dict[str, Any]] = {}
        lineage = self.lineage()
        for event in EventReader(self.run.log("details")).read():
            if event.get("source_digest") in lineage:
                earlier = found.get(event["source_step"], {})
                exact = (
                    {}
                    if earlier.get("approximate", True)
                    else {key: earlier[key] for key in ("distribution", "approximate")}
                )
                found[event["source_step"]] = earlier | event | exact
        return dict(sorted(found.items()))

    def last_generation_number(self) -> int:
        """Void generations count too: a number that the trainer has seen never means anything else."""
        self.scores()
        logged = [event.get("generation") or 0 for event in self._scores.values()]
        return max([0, *logged, *self.run.listing(self.run.negatives).whole])

    def adoptions(self) -> dict[int, int]:
        """The step at which the trainer first used each generation."""
        for event in self._trainer_log.read():
            if event["event"] == "resumed":
                self._adopted = {number: step for number, step in self._adopted.items() if step < event["step"]}
            elif event["event"] == "adopted":
                self._adopted.setdefault(event["generation"], event["step"])
        return self._adopted

    def best(self, settings: Settings) -> Published | None:
        """The kept model with the best dev score, the latest of equals. A later scoring replaces its manifest's."""
        self.scores()
        kept = [
            replace(model, meta=model.meta | self._scores.get(model.meta["source_digest"], {}))
            for model in self.run.listing(self.run.best).whole.values()
        ]
        return max(reversed(kept), key=lambda model: model.meta["metrics"][settings.mining.metric], default=None)

    def last_step(self, settings: Settings) -> int:
        """`train.steps`, unless the trainer stopped short of that many and its patience has not changed since."""
        checkpoints, train = self.checkpoints(), settings.train
        if checkpoints and checkpoints[max(checkpoints)].meta["stopped_early"] == [train.steps, train.patience]:
            return max(checkpoints)
        return train.steps or 0

    def is_finished(self, settings: Settings) -> bool:
        return self.scores().get(self.last_step(settings), {}).get("final", False)

    def oldest_step_in_use(self, settings: Settings) -> int:
        """Checkpoints from this step on, and what was mined from them, may still be needed to resume."""
        checkpoints = self.checkpoints()
        if settings.mining.lag is None:
            recent = list(checkpoints)[-2:]
        else:
            scheduled = [step for step in checkpoints if step % (settings.train.checkpoint_every or 1) == 0]
            recent = scheduled[-settings.mining.lag - 2 :]
        sources = [checkpoints[step].meta["oldest_source"] for step in recent]
        return min([*recent, *sources], default=0)
