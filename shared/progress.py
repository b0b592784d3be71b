"""A line now and then from work that turns out to be long, and has no heartbeat to show it in."""

import logging
import time

_SECONDS_BETWEEN = 15

logger = logging.getLogger(__name__)


class ProgressLog:
    def __init__(self, what: str, total: int | None = None) -> None:
        self._what, self._total, self._done, self._said_at = what, total, 0, time.monotonic()

    def __call__(self, count: int = 1) -> None:
        self._done += count
        if time.monotonic() - self._said_at > _SECONDS_BETWEEN:
            self._said_at = time.monotonic()
            logger.info("%s: %s%s.", self._what, f"{self._done:,}", f" of {self._total:,}" if self._total else "")
