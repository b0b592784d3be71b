"""The trainer's side of `negatives/`: which generation a step trains on, and waiting when there is none to use."""

import contextlib
import time
from collections.abc import Callable

from ..shared.devices.ranks import Ranks
from ..shared.run import policy
from ..shared.run.generation import Generation
from ..shared.run.history import History
from ..shared.run.schedule import Schedule
from ..shared.service.lending import Lending
from ..shared.service.lifecycle import Service
from ..shared.storage.publish import Published

_POLL_SECONDS = 0.05


class RollBack(Exception):
    """What the trainer waits for can never come."""


class Adoption:
    def __init__(self, service: Service, ranks: Ranks, lending: Lending, schedule: Schedule, step: int) -> None:
        self._service, self._ranks, self._lending, self._schedule = service, ranks, lending, schedule
        self._history = History(service.run)
        self.current = Generation.load(Published.open(service.run.generation(0)))
        adopted = self._history.adoptions(self._history.state())
        self.first_steps = {generation: first for generation, first in adopted.items() if first < step}
        self.seconds_waited = 0.0

    def make_ready(self, steps: range, while_waiting: Callable[[], None]) -> range:
        """Adopt a generation, on all ranks at once. Returns as many of the leader's `steps` as may train on it before
        the next checkpoint; none if asked to stop. The ranks need not speak again until those are done.
        """
        step = steps.start
        if self._must_wait(steps):
            began, started = round(time.time(), 3), time.monotonic()
            with self._service.heartbeat.waiting("the inferencer to publish fresher negatives"), self._lending.lent():
                while self._must_wait(steps):
                    while_waiting()
                    if self._ranks.from_leader(
                        self._service.is_leader and policy.must_roll_back(self._history.state())
                    ):
                        raise RollBack
                    time.sleep(_POLL_SECONDS)
            seconds = round(time.monotonic() - started, 3)
            self.seconds_waited += seconds
            self._service.log("waited", step=step, began=began, seconds=seconds)
        ends = (end for end in self._steps[1:] if self._schedule.is_scheduled(end) or not self._may_train(end))
        return range(step, step if self._is_stopping else next(ends, self._steps.stop))

    def _must_wait(self, steps: range) -> bool:
        step = steps.start
        found = self._newer(step) if self._service.is_leader else None
        answers = self._ranks.gather((found, steps, self._service.stop.is_requested))
        self._steps, self._is_stopping = answers[0][1], any(stop for *_, stop in answers)
        if found := answers[0][0]:
            self.current = self._service.run.patiently(lambda: Generation.load(found))
            self.first_steps.setdefault(self.current.number, step)
            self._service.log("adopted", generation=self.current.number, step=step)
        return not self._is_stopping and not self._may_train(step)

    def _may_train(self, step: int) -> bool:
        return self._schedule.may_train(step, self.current.source_step)

    def _newer(self, step: int) -> Published | None:
        negatives, source = self._history.negatives, self.current.source_step
        listed = negatives.list().readable
        sources = (own.meta["source_step"] for own in listed.values())
        if any(own > (-1 if source is None else source) and self._schedule.may_adopt(step, own) for own in sources):
            mined = policy.generation_to_adopt(self._history.state(), step, source)  # slower, so only now
            with contextlib.suppress(FileNotFoundError):
                if mined and (found := listed.get(mined.generation)) and negatives.check(found):
                    return found
        return None
