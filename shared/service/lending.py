"""A service that has no use for its cores or cards lends them to its peer. It holds a lock for as long as it is idle.

On a CPU each has half the cores, and borrows the rest. One thread too many slows a step twentyfold, so a borrower holds
a lock too, and a service that wakes waits until its cores are back. With GPUs, the inferencer has a guest rank on each
of the trainer's cards, which takes work only while the trainer is idle.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from ..run.directory import ServiceName
from ..storage.locks import hold, is_held, wait_until_free
from .lifecycle import Service

CORES_VARIABLE = "ANCE_CORES_WHEN_ALONE"
GUESTS_VARIABLE = "ANCE_GUEST_RANKS"  # so many of the last ranks
SHARING_VARIABLE = "ANCE_SHARES_GPU"  # 1 if the other service works on the same card at the same time
_POLL_SECONDS = 0.02


class Lending:
    def __init__(self, service: Service) -> None:
        import torch

        self._service, self._run, self._torch = service, service.run, torch
        self._peer: ServiceName = "inferencer" if service.name == "trainer" else "trainer"
        self._own, self._all = torch.get_num_threads(), int(os.environ.get(CORES_VARIABLE, 0))
        self.num_guests = int(os.environ.get(GUESTS_VARIABLE, 0))
        self._borrowing: contextlib.ExitStack | None = None
        self._polled_at = 0.0

    def is_peer_idle(self) -> bool:
        return not self._run.is_running(self._peer) or is_held(self._run.lock(f"{self._peer}-idle"))

    def take_what_is_free(self) -> None:
        if not self._all or time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        if not self.is_peer_idle():
            self.give_back()
        elif not self._borrowing:
            self._borrowing = self._holding("borrowing")
            self._torch.set_num_threads(self._all)

    def give_back(self) -> None:
        if self._borrowing:
            self._torch.set_num_threads(self._own)
            self._borrowing.close()
            self._borrowing = None

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        self.give_back()
        self._torch.cuda.empty_cache()
        with self._holding("idle"):
            yield
        wait_until_free(self._run.lock(f"{self._peer}-borrowing"))

    def _holding(self, what: str) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        if self._service.is_leader:
            with contextlib.suppress(FileNotFoundError):  # the run has vanished for a moment
                stack.enter_context(hold(self._run.lock(f"{self._service.name}-{what}")))
        return stack
