"""The trainer's side of `negatives/`: which generation a step trains on, and waiting when there is none to use."""

import contextlib
import time
from collections.abc import Callable

from ..shared.devices.ranks import Ranks
from ..shared.run import policy
from ..shared.run.generation import Generation
from ..shared.run.history import History
from ..shared.run.schedule import Schedule
from ..shared.service.cores import Cores
from ..shared.service.lifecycle import Service
from ..shared.storage.publish import Published

_POLL_SECONDS = 0.05


class RollBack(Exception):
    """What the trainer waits for can never come."""


class Adoption:
    def __init__(self, service: Service, ranks: Ranks, cores: Cores, schedule: Schedule, step: int) -> None:
        self._service, self._ranks, self._cores, self._schedule = service, ranks, cores, schedule
        self._history, self._polled_at = History(service.run), -_POLL_SECONDS
        self.current = Generation.load(Published.open(service.run.generation(0)))
        adopted = self._history.adoptions(self._history.state())
        self.first_steps = {generation: first for generation, first in adopted.items() if first < step}
        self.seconds_waited = 0.0

    def make_ready(self, step: int, while_waiting: Callable[[], None]) -> bool:
        """Adopt the generation for this step, on all ranks at once. Returns False if asked to stop instead."""
        if self._must_wait(step):
            began, started = round(time.time(), 3), time.monotonic()
            with self._service.heartbeat.waiting("the inferencer to publish fresher negatives"), self._cores.lent():
                while self._must_wait(step):
                    while_waiting()
                    if self._ranks.from_leader(
                        self._service.is_leader and policy.must_roll_back(self._history.state())
                    ):
                        raise RollBack
                    time.sleep(_POLL_SECONDS)
            seconds = round(time.monotonic() - started, 3)
            self.seconds_waited += seconds
            self._service.log("waited", step=step, began=began, seconds=seconds)
        return not self._is_stopping

    def _must_wait(self, step: int) -> bool:
        is_due = time.monotonic() - self._polled_at > _POLL_SECONDS or not self._may_train(step)
        found = self._newer(step) if self._service.is_leader and is_due else None
        answers = self._ranks.gather((found, self._service.stop.is_requested))
        self._is_stopping = any(stop for _, stop in answers)
        if found := answers[0][0]:
            self.current = self._service.run.patiently(lambda: Generation.load(found))
            self.first_steps.setdefault(self.current.number, step)
            self._service.log("adopted", generation=self.current.number, step=step)
        return not self._is_stopping and not self._may_train(step)

    def _may_train(self, step: int) -> bool:
        return self._schedule.may_train(step, self.current.source_step)

    def _newer(self, step: int) -> Published | None:
        self._polled_at, negatives, source = time.monotonic(), self._history.negatives, self.current.source_step
        listed = negatives.list().readable
        sources = (own.meta["source_step"] for own in listed.values())
        if any(own > (-1 if source is None else source) and self._schedule.may_adopt(step, own) for own in sources):
            mined = policy.generation_to_adopt(self._history.state(), step, source)  # slower, so only now
            with contextlib.suppress(FileNotFoundError):
                if mined and (found := listed.get(mined.generation)) and negatives.check(found):
                    return found
        return None
