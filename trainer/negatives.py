"""The trainer's side of `negatives/`: which generation a step trains on, and waiting when there is none to use."""

import logging
import time
from collections.abc import Callable

from ..shared.errors import Damaged
from ..shared.generation import Generation
from ..shared.ranks import Ranks
from ..shared.run.history import History
from ..shared.run.publish import Published
from ..shared.run.service import Service
from ..shared.schedule import Schedule

_POLL_SECONDS = 0.05

logger = logging.getLogger(__name__)


class Negatives:
    def __init__(self, service: Service, ranks: Ranks, schedule: Schedule, bm25: Published) -> None:
        self._service, self._ranks, self._schedule = service, ranks, schedule
        self._history = History(service.run)
        self._damaged: dict[str, Published] = {}
        self._polled_at = -_POLL_SECONDS
        self.current = Generation.load(bm25)
        self.seconds_waited = 0.0

    def make_ready(self, step: int, while_waiting: Callable[[], None]) -> bool:
        """Adopt the generation for this step, on all ranks at once. Returns False if asked to stop instead."""
        if self._poll(step, always=False) and not self._is_ready(step):
            source = self._schedule.source_at(step) if self._schedule.lag is not None else None
            reason = f"the negatives of step {source}" if source is not None else "fresher negatives"
            began, started = round(time.time(), 3), time.monotonic()
            with self._service.heartbeat.waiting(f"the inferencer to publish {reason}"):
                while self._poll(step, always=True) and not self._is_ready(step):
                    while_waiting()
                    if damage := self._ranks.from_leader(
                        self._damaged_checkpoint() if self._service.is_leader else None
                    ):
                        raise damage
                    time.sleep(_POLL_SECONDS)
            seconds = round(time.monotonic() - started, 3)
            self.seconds_waited += seconds
            self._service.log("waited", step=step, began=began, seconds=seconds, reason=reason)
        return not self._stopping

    def _is_ready(self, step: int) -> bool:
        return self._schedule.may_train(step, self.current.source_step)

    def _poll(self, step: int, always: bool) -> bool:
        is_due = always or (self._schedule.lag is None and time.monotonic() - self._polled_at > _POLL_SECONDS)
        should_look = self._service.is_leader and self._schedule.mining and (is_due or not self._is_ready(step))
        answers = self._ranks.gather((self._newer(step) if should_look else None, self._service.stop_requested))
        self._stopping = any(stop for _, stop in answers)
        if found := answers[0][0]:
            self.current = self._service.run.patiently(lambda: Generation.load(found))
            self._damaged = {
                key: bad for key, bad in self._damaged.items() if bad.meta["generation"] > self.current.number
            }
            self._service.heartbeat.advance(damaged=list(self._damaged))
            self._service.log("adopted", generation=self.current.number, step=step)
        return not self._stopping

    def _newer(self, step: int) -> Published | None:
        self._polled_at = time.monotonic()
        for number, found in reversed(self._history.generations().items()):
            is_wanted = self._schedule.lag is None or found.meta["source_step"] == self._schedule.source_at(step)
            # By identity: a generation that is mined again may have the digest of the damaged one.
            if number > self.current.number and is_wanted and self._damaged.get(found.digest) is not found:
                try:
                    return found.verify()
                except FileNotFoundError:
                    continue
                except Damaged as error:
                    logger.warning("%s. It is passed over.", error)
                    self._damaged[found.digest] = found
                    self._service.heartbeat.advance(damaged=list(self._damaged))
        return None

    def _damaged_checkpoint(self) -> Damaged | None:
        """The inferencer cannot mine a damaged checkpoint, so the wait would never end."""
        listing = self._service.run.listing(self._service.run.checkpoints)
        reported = self._service.damage_seen_by_peer()
        try:
            for checkpoint in listing.whole.values():
                if checkpoint.digest in reported:
                    checkpoint.verify()
        except Damaged as error:
            return error
        except FileNotFoundError:
            return None
        return next(iter(listing.damaged.values()), None)
