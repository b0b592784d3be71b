"""The inferencer's side of `negatives/` and `best/`: publishing, checking and pruning."""

import contextlib
import time
from typing import Any

from ..shared.errors import Damaged
from ..shared.run.directory import without_optimizer
from ..shared.run.events import EventWriter
from ..shared.run.history import History
from ..shared.run.publish import Published, discard, publish, set_aside, sweep
from ..shared.run.service import Service
from ..shared.settings import Settings
from .task import Result, Task


class Outputs:
    def __init__(self, service: Service) -> None:
        self._service, self._run, self._history = service, service.run, History(service.run)
        self._verified: set[str] = set()

    def record(self, task: Task, result: Result, seconds: float) -> None:
        """The log comes last: until it is written the task is still due, and doing it again changes nothing."""
        source = {"source_step": task.step, "source_digest": task.digest}
        scores = source | {"metrics": result.metrics, "approximate": result.is_approximate}
        before = self._history.scores().get(task.step)
        if before and not before["approximate"]:
            scores |= {"metrics": before["metrics"], "approximate": False}
        if task.is_final:
            self.best_to_confirm(task.settings)  # sets a damaged one aside, before the last model can lose to it
        if task.model.path.parent != self._run.best:
            self._keep_if_best(task, scores)
        if task.generation and not self._is_published(task):
            self._publish_generation(task, result, scores)
        with contextlib.closing(EventWriter(self._run.log("details"))) as log:  # apart, so that `status` stays quick
            log.write("details", **source, approximate=result.is_approximate, **result.details)
        event = scores | {"final": task.is_final and not self.best_to_confirm(task.settings)}
        if task.generation or not before:
            event |= {"generation": task.generation, "seconds": round(seconds, 3), "passages": result.num_encoded}
            event |= {"began": round(time.time() - seconds, 3), "hardness": result.details.get("hardness")}
            event |= {"arithmetic": result.backend.arithmetic, "overlap": result.backend.overlap}
        self._service.log("scored", **event)

    def best_to_confirm(self, settings: Settings) -> Published | None:
        """The best model, if its score came from the mining vectors."""
        best = self._history.best(settings)
        if best is None or not best.meta["approximate"]:
            return None
        return best if self._check(best) else self.best_to_confirm(settings)

    def tidy(self, settings: Settings) -> None:
        """Take damaged and void generations out of use, and prune those that no checkpoint needs."""
        for folder in (self._run.negatives, self._run.best):
            sweep(folder)
            for path, error in self._run.listing(folder).damaged.items():
                set_aside(path, error)
        listed, current = self._run.listing(self._run.negatives).whole, self._history.generations()
        oldest, reported = self._history.oldest_step_in_use(settings), self._service.damage_seen_by_peer()
        # The one before the oldest in use stays too: mining that one again would draw on it.
        stale = [number for number, found in current.items() if found.meta["source_step"] < oldest][:-1]
        for number, generation in listed.items():
            if number not in current:
                set_aside(generation.path, f"{generation.path} was mined from a checkpoint that has been rolled back")
            elif number in stale:
                discard(generation.path)
            elif generation.digest not in self._verified or generation.digest in reported:
                self._check(generation)
        self._verified = {generation.digest for generation in current.values()}

    def _check(self, folder: Published) -> bool:
        try:
            return bool(folder.verify())
        except Damaged as error:
            set_aside(folder.path, error)
            self._service.log("set aside", folder=folder.path.name, reason=str(error))
            return False

    def _is_published(self, task: Task) -> bool:
        return any(found.meta["source_digest"] == task.digest for found in self._history.generations().values())

    def _publish_generation(self, task: Task, result: Result, scores: dict[str, Any]) -> None:
        assert task.generation and result.generation
        meta = scores | {"generation": task.generation}
        with publish(self._run.generation(task.generation), meta, result.generation.num_bytes) as folder:
            result.generation.save(folder)

    def _keep_if_best(self, task: Task, scores: dict[str, Any]) -> None:
        """A tie goes to more training, since a few dev queries may all be right from the start. Step 0 always stays, in
        case the plain path shows that nothing matched it.
        """
        metric, best = task.settings.mining.metric, self._history.best(task.settings)
        standing = (scores["metrics"][metric], task.step)
        if best and task.step and standing < (best.meta["metrics"][metric], best.meta["source_step"]):
            return
        if best and best.meta["source_digest"] == task.digest:
            return
        model = without_optimizer(task.model)
        with publish(self._run.best_model(task.step), scores, model.size) as folder:
            model.copy_to(folder)  # not links: damage to a checkpoint must not reach the best model
        for step, model in self._run.listing(self._run.best).whole.items():
            if task.step and step not in (0, task.step):
                discard(model.path)
