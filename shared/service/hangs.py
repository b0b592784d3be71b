"""A hung service ends itself, so that whatever started it can start it again.

Each rank watches its own progress. A frozen process can watch nothing, so the leader also watches the other ranks'
heartbeats, they watch its own, and so does the supervisor.
"""

import contextlib
import faulthandler
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from ..run.directory import Run, ServiceName
from ..settings.schema import MachineSettings
from .heartbeat import Heartbeat, read_heartbeat

TICK = 0.5  # seconds
_GRACE = 5.0  # seconds, in which `ance status` shows the hang
_TO_START = 120.0  # seconds at least, to import and to load


class Stillness:
    """For how long something has not changed. It counts ticks, so a watcher that was itself suspended blames nobody."""

    def __init__(self, run: Run) -> None:
        self._run, self._mark, self.seconds = run, None, 0.0

    def is_too_long(self, mark: object, least: float = 0.0) -> bool:
        """Once a tick. A mark of None stands for a wait, which may last any time."""
        is_still = mark is not None and mark == self._mark and self._run.is_begun  # or the mount has dropped out
        self._mark, self.seconds = mark, self.seconds + TICK if is_still else 0.0
        return self.seconds > max(_GRACE, least) and self.seconds > _GRACE + self._limit()

    def is_silent(self, heartbeat: Path, least: float = 0.0) -> bool:
        try:
            written = heartbeat.stat().st_mtime_ns
        except OSError:
            written = 0
        return self.is_too_long(written, least)

    def _limit(self) -> float:
        try:
            return self._run.settings().machine.hung_after
        except UserError:  # not prepared yet
            return MachineSettings().hung_after


@contextlib.contextmanager
def ending_if_hung(run: Run, name: ServiceName, heartbeat: Heartbeat, rank: int, size: int) -> Iterator[None]:
    own, done = Stillness(run), threading.Event()
    peers = {other: Stillness(run) for other in ([0] if rank else range(1, size))}

    def finding() -> str | None:
        least = _TO_START * (heartbeat.activity in ("starting", "preparing"))
        if own.is_too_long(heartbeat.progress, least):
            return f"rank {rank} made no progress for {own.seconds:.0f} s"
        for other, peer in peers.items():
            if peer.is_silent(path := run.heartbeat(name, other), least) and not read_heartbeat(path).get("exited"):
                return f"rank {other} gave no sign of life for {peer.seconds:.0f} s"
        return None

    def watch() -> None:
        while not done.wait(TICK):
            if reason := finding():
                try:
                    heartbeat.leave_error(f"It was hung: {reason}.")
                    print(f"The {name} is hung, and ends: {reason}.", file=sys.stderr, flush=True)
                    faulthandler.dump_traceback()
                finally:
                    os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
