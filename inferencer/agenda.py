"""What the inferencer does next. It is worked out afresh from the run directory each time, so a restart is no event."""

import logging
import math

from ..shared.errors import Damaged
from ..shared.run.history import History
from ..shared.run.locks import is_held
from ..shared.run.publish import Published
from ..shared.run.service import Service
from ..shared.schedule import Schedule
from ..shared.settings import Settings
from .outputs import Outputs
from .task import Task
from .work import Work

logger = logging.getLogger(__name__)


class Agenda:
    def __init__(self, service: Service, outputs: Outputs) -> None:
        self._service, self._run, self._outputs = service, service.run, outputs
        self._history, self._work = History(service.run), Work(service.run)
        self._damaged: dict[str, Published] = {}

    def is_over(self) -> bool:
        """Not while a trainer lives: it may have been started to extend the run."""
        return not is_held(self._run.lock("trainer")) and self._history.is_finished(self._run.settings())

    def next(self) -> Task | None:
        checkpoints, settings = self._history.checkpoints(), self._run.settings()
        if self._history.is_finished(settings):
            return None
        self._outputs.tidy(settings)
        held = self._work.held()
        if held and held.digest in self._history.lineage() and (task := self._task(held, settings)) and held.is_whole():
            return task
        usable = [found for found in checkpoints.values() if self._damaged.get(found.digest) is not found]
        if Schedule.of(settings).lag is None:
            usable = [found for found in usable if found.meta["step"] == 0 or found is usable[-1]]
        for checkpoint in usable:
            if self._task(checkpoint, settings):
                try:
                    return self._task(self._work.hold(checkpoint.verify()), settings)
                except Damaged as error:
                    logger.warning("%s. It is passed over, until the trainer sets it aside.", error)
                    self._damaged[checkpoint.digest] = checkpoint
                    self._service.heartbeat.advance(damaged=list(self._damaged))
                    return self.next()
        return None

    def _task(self, checkpoint: Published, settings: Settings) -> Task | None:
        step, schedule = checkpoint.meta["step"], Schedule.of(settings)
        scored = self._history.scores().get(step)
        if step == self._history.last_step(settings):
            # The last model goes first: if it is the best, no other needs scoring again.
            if scored and not scored["approximate"] and (best := self._outputs.best_to_confirm(settings)):
                return Task(settings, best, best.meta["source_step"], best.meta["source_digest"], is_plain=True)
            return Task(settings, checkpoint, step, checkpoint.digest, is_plain=True, is_final=True)
        generations = self._history.generations()
        mined = [number for number, found in generations.items() if found.meta["source_digest"] == checkpoint.digest]
        is_wanted = schedule.is_mined(step) and (not scored or step >= self._history.oldest_step_in_use(settings))
        if is_wanted and not mined and self._would_come_too_late(step, schedule):
            self._service.heartbeat.advance()  # the trainer sees that it may have the cores
            return None
        if is_wanted and not (mined and scored):
            if schedule.lag is None:
                number = mined[0] if mined else self._history.last_generation_number() + 1
            else:
                number = (step - schedule.first_source) // schedule.every + 1
            previous = generations.get(max((other for other in generations if other < number), default=0))
            return Task(settings, checkpoint, step, checkpoint.digest, number, previous, is_plain=step == 0)
        if not scored and (schedule.lag is None or schedule.is_scheduled(step)):
            return Task(settings, checkpoint, step, checkpoint.digest, is_plain=step == 0)
        return None

    def _would_come_too_late(self, step: int, schedule: Schedule) -> bool:
        """The trainer needs no more negatives, and will have ended before these are ready."""
        sources = [found.meta["source_step"] for found in self._history.generations().values()]
        if schedule.lag is not None or not sources or not schedule.may_train(schedule.steps - 1, max(sources)):
            return False
        seconds_left = (schedule.steps - step) * self._service.peer_heartbeat().get("seconds_per_step", math.inf)
        return seconds_left < self._history.scores().get(max(sources), {}).get("seconds", 0)
