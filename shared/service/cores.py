"""On a CPU each service has half the cores, and borrows the other half for as long as its peer has no use for them.

One thread too many slows a step twentyfold. So a service holds one lock while it is idle and another while it borrows,
and one that wakes waits until its cores are back.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from ..run.directory import ServiceName
from ..storage.locks import hold, is_held, wait_until_free
from .lifecycle import Service

CORES_VARIABLE = "ANCE_CORES_WHEN_ALONE"
_POLL_SECONDS = 0.02


class Cores:
    def __init__(self, service: Service) -> None:
        import torch

        self._run, self._name, self._use = service.run, service.name, torch.set_num_threads
        self._peer: ServiceName = "inferencer" if service.name == "trainer" else "trainer"
        self._own, self._all = torch.get_num_threads(), int(os.environ.get(CORES_VARIABLE, 0))
        self._borrowing: contextlib.ExitStack | None = None
        self._polled_at = 0.0

    def take_what_is_free(self) -> None:
        if not self._all or time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        if self._run.is_running(self._peer) and not is_held(self._run.lock(f"{self._peer}-idle")):
            self.give_back()
        elif not self._borrowing:
            self._borrowing = self._holding("borrowing")
            self._use(self._all)

    def give_back(self) -> None:
        if self._borrowing:
            self._use(self._own)
            self._borrowing.close()
            self._borrowing = None

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        self.give_back()
        with self._holding("idle"):
            yield
        wait_until_free(self._run.lock(f"{self._peer}-borrowing"))

    def _holding(self, what: str) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        if self._all:
            with contextlib.suppress(FileNotFoundError):  # the run has vanished for a moment
                stack.enter_context(hold(self._run.lock(f"{self._name}-{what}")))
        return stack
