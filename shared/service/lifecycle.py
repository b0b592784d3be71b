"""A service's life: it takes its lock, beats, logs, and leaves its reason if it fails."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..devices.process import die_with_launcher, may_end_itself
from ..errors import DiskFull, UserError, megabytes
from ..run.directory import Run, ServiceName
from ..storage.events import EventWriter
from ..storage.publish import explaining_write_errors
from .hangs import ending_if_hung
from .heartbeat import Heartbeat
from .signals import Stop
from .space import bytes_to_finish

if TYPE_CHECKING:
    from ..devices.ranks import Ranks

_GRACE_SECONDS = 10.0  # for a trainer that is started at the same time to withdraw its earlier refusal


class Service:
    def __init__(self, run: Run, name: ServiceName) -> None:
        self.run = run
        self.name: ServiceName = name
        self._rank, self._size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.is_leader = self._rank == 0
        self.heartbeat, self.stop = Heartbeat(), Stop()
        self._events: EventWriter | None = None
        self._started = time.monotonic()

    @contextlib.contextmanager
    def running(self) -> Iterator["Service"]:
        """Only the leader (rank 0) locks and writes. A stop ends the block quietly."""
        die_with_launcher()
        with self.stop.listening(), explaining_write_errors(self.run.root), contextlib.ExitStack() as stack:
            if self.is_leader:
                self.run.create()
                stack.enter_context(self.run.locked(self.name))
                stack.enter_context(self.heartbeat.beating(self.run.heartbeat(self.name)))
                stack.enter_context(self._leaving_a_reason())
                self._events = stack.enter_context(contextlib.closing(EventWriter(self.run.log(self.name))))
            if may_end_itself():
                stack.enter_context(ending_if_hung(self.run, self.name, self.heartbeat, self._rank, self._size))
            yield self

    @contextlib.contextmanager
    def joined(self) -> Iterator["Ranks"]:
        """With its other ranks. By then the leader has made the directory, so they can have heartbeats too."""
        from ..devices.ranks import joined_ranks

        with joined_ranks(self.name == "trainer", self.heartbeat.excused) as ranks, contextlib.ExitStack() as stack:
            if not self.is_leader:
                stack.enter_context(self.heartbeat.beating(self.run.heartbeat(self.name, self._rank)))
            yield ranks

    def log(self, event: str, **fields: Any) -> None:
        if self._events:
            self._events.write(event, **fields)

    def give_up_with_trainer(self) -> None:
        """For an inferencer with nothing to do: a trainer that has refused to go on will send nothing more."""
        refusal = self.run.refusal("trainer")
        with contextlib.suppress(FileNotFoundError):
            is_new = refusal.stat().st_mtime > self.run.lock(self.name).stat().st_mtime
            if (is_new or time.monotonic() - self._started > _GRACE_SECONDS) and not self.run.is_running("trainer"):
                raise UserError(f"The trainer gave up: {refusal.read_text()}")

    @contextlib.contextmanager
    def _leaving_a_reason(self) -> Iterator[None]:
        self.run.refusal(self.name).unlink(missing_ok=True)
        self.run.lock(self.name).touch()  # sets the time without opening it, which would drop the lock
        try:
            yield
        except UserError as error:
            if isinstance(error, DiskFull):
                error = DiskFull(error.path, error.num_bytes, self._room_needed(error.num_bytes))
            self.run.leave_refusal(self.name, str(error))
            raise error from None

    def _room_needed(self, least: int) -> str:
        if not self.run.is_prepared:
            return " `--dry-run` estimates what the whole run needs."
        return f" The rest of the run needs about {megabytes(max(least, bytes_to_finish(self.run)))}."
