"""On a CPU each service has half the cores, and borrows the other half for as long as its peer has no use for them."""

import os
import time

import torch

from .run.service import CORES_VARIABLE, Service

_POLL_SECONDS = 0.02


class Cores:
    def __init__(self, service: Service) -> None:
        self._service, self._own, self._all = service, torch.get_num_threads(), int(os.environ.get(CORES_VARIABLE, 0))
        self._polled_at = 0.0
        self._progress_when_given: int | None = None

    def take_what_is_free(self) -> None:
        if self._all and time.monotonic() - self._polled_at > _POLL_SECONDS:
            self._polled_at, peer = time.monotonic(), self._service.peer_heartbeat()
            is_free = peer.get("exited") or (peer.get("waiting") and peer["progress"] != self._progress_when_given)
            self._use(self._all if is_free else self._own)

    def give_back(self) -> None:
        """Before handing the peer work, and until it has moved: one thread too many slows a step twentyfold."""
        if self._all:
            self._progress_when_given = self._service.peer_heartbeat().get("progress")
            self._use(self._own)

    def _use(self, num_threads: int) -> None:
        if num_threads != torch.get_num_threads():
            torch.set_num_threads(num_threads)
