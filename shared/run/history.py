"""Reading a run's state from its directory, and the manifests that it is read from."""

import contextlib
import json
from collections.abc import Container
from dataclasses import asdict, fields
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..errors import Damaged
from ..storage.events import EventReader
from ..storage.publish import Published
from ..storage.ragged import load_array
from . import format_1
from .directory import Run
from .folders import Folders
from .schedule import Schedule
from .state import Blend, Checkpoint, Kept, Mined, Result, RunState, Score

DETAILS, HITS = "details.json", "hits"

Record = TypeVar("Record", Checkpoint, Mined, Result, Kept)


def meta_of(record: Checkpoint | Mined | Result | Kept) -> dict[str, Any]:
    """For a manifest, which cannot hold its own digest."""
    return {key: value for key, value in asdict(record).items() if key not in ("digest", "is_damaged")}


def _record(kind: type[Record], meta: dict[str, Any], **more: Any) -> Record:
    values = {field.name: meta[field.name] for field in fields(kind) if field.name in meta} | more
    if values.get("score"):
        blend = values["score"].get("blend")
        values["score"] = Score(**values["score"] | {"blend": blend and Blend(*blend)})
    return kind(**values)


class History:
    """For reading again and again: it keeps what it has read."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.checkpoints, self.negatives = Folders(run, run.checkpoints, "step"), Folders(run, run.negatives, "gen")
        self.best, self.blends = Folders(run, run.best, "step"), Folders(run, run.best, "blend")
        self.scores = Folders(run, run.scores, "result")
        self._trainer_log, self._adopted = EventReader(run.log("trainer")), {}

    def state(self) -> RunState:
        return self.run.patiently(self._state)

    def _state(self) -> RunState:
        # Checkpoints last: whatever was made from one is then seen with it, and is not taken for void.
        results, best, negatives = self._results(), (self.best.list(), self.blends.list()), self.negatives.list()
        held, checkpoints, schedule = self.held(), self.checkpoints.list(), Schedule.of(self.run.settings())
        merged: dict[str, Result] = {}
        for result in (_record(Result, meta) for meta in results.values()):
            earlier = merged.get(result.source_digest)
            merged[result.source_digest] = earlier.then(result) if earlier else result
        return RunState(
            schedule,
            {
                step: _record(Checkpoint, own.meta, digest=own.digest, is_damaged=step in checkpoints.damaged)
                for step, own in checkpoints.readable.items()
            },
            bool(checkpoints.damaged.keys() - checkpoints.readable.keys()),
            {
                number: _record(Mined, own.meta, is_damaged=number in negatives.damaged)
                for number, own in negatives.readable.items()
            },
            merged,
            [
                _record(Kept, format_1.with_score(own.meta, schedule.metric))
                for listing in best
                for step, own in listing.readable.items()
                if step not in listing.damaged
            ],
            self._original(),
            held and _record(Checkpoint, held.meta, digest=held.digest),
        )

    def check(self, record: Checkpoint | Mined) -> bool:
        """Whether its folder is whole. If not, it is flagged."""
        if isinstance(record, Checkpoint):
            return self.checkpoints.check(Published.open(self.run.checkpoint(record.step)))
        return self.negatives.check(Published.open(self.run.generation(record.generation)))

    def newest_generation(self) -> Published | None:
        mined = list(self.state().generations.values())
        return Published.open(self.run.generation(mined[-1].generation)) if mined else None

    def num_results(self) -> int:
        return max(self._results(), default=0)

    def held(self) -> Published | None:
        with contextlib.suppress(Damaged, FileNotFoundError):
            return Published.open(self.run.held)
        return None

    def details(self, digests: Container[str]) -> dict[str, dict[str, Any]]:
        """For these models: the distribution of the dev scores, and what the negatives were like."""
        found: dict[str, dict[str, Any]] = {}
        for number, meta in self._results().items():
            if (digest := meta["source_digest"]) in digests:
                own = self._logged[number][1] if number in self._logged else {}
                with contextlib.suppress(FileNotFoundError, ValueError):
                    own = json.loads((self.run.result(number) / DETAILS).read_bytes())
                earlier = found.get(digest, {})
                if "distribution" in earlier and meta["score"] and meta["score"]["approximate"]:
                    own = own | {"distribution": earlier["distribution"]}
                found[digest] = earlier | own
        return found

    def dev_hits(self, digest: str) -> np.ndarray | None:
        """What a model found first for each dev query, if it has been scored exactly."""
        for result in self.scores.list().readable.values():
            if result.meta["source_digest"] == digest and f"{HITS}.npy" in result.files and self.scores.check(result):
                return load_array(result.path, HITS)
        return None

    def adoptions(self, state: RunState) -> dict[int, int]:
        """The step at which the trainer first used each generation. Its log has those since the last checkpoint."""
        for event in self._trainer_log.read():
            if event["event"] == "resumed":
                self._adopted = {number: step for number, step in self._adopted.items() if step < event["step"]}
            elif event["event"] == "adopted":
                self._adopted.setdefault(event["generation"], event["step"])
        return self._adopted | dict(state.newest.adoptions if state.newest else ())

    def unpublished_results(self) -> dict[int, tuple[dict[str, Any], dict[str, Any]]]:
        """The manifest and the details of each result that stands only in the logs of format 1."""
        published = self.scores.list().readable
        return {number: own for number, own in self._logged.items() if number not in published}

    def _results(self) -> dict[int, dict[str, Any]]:
        published = {number: own.meta for number, own in self.scores.list().readable.items()}
        return dict(sorted(({number: meta for number, (meta, _) in self._logged.items()} | published).items()))

    @cached_property
    def _logged(self) -> dict[int, tuple[dict[str, Any], dict[str, Any]]]:
        return format_1.results(self.run)

    def _original(self) -> Any:
        try:
            return "apart" if Published.open(self.run.part("original")).files else "step 0"
        except (Damaged, FileNotFoundError):
            return "unknown"
