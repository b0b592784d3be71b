"""What both services do around their loops: hold the lock, beat, log, and stop when told to."""

import contextlib
import functools
import json
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from .directory import Run, ServiceName
from .events import EventWriter
from .heartbeat import Heartbeat, read_heartbeat
from .locks import hold
from .publish import FORMAT, check_format, replace_file

SUPERVISOR_VARIABLE = "ANCE_SUPERVISOR_PID"
CORES_VARIABLE = "ANCE_CORES_WHEN_ALONE"


class Stopped(BaseException):
    """SIGTERM or Ctrl-C. Whatever is being written is simply dropped, as after a kill."""


class Service:
    def __init__(self, run: Run, name: ServiceName) -> None:
        self.run = run
        self.name: ServiceName = name
        self.is_leader = int(os.environ.get("RANK", 0)) == 0
        self.heartbeat = Heartbeat()
        self.stop_requested = False
        self._stops_at_once = True
        self._events: EventWriter | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator["Service"]:
        """Only the leader (rank 0) locks and writes. A stop ends the block quietly."""
        die_with_launcher()
        with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            if self.is_leader:
                self.run.create()
                stack.enter_context(hold(self.run.lock(self.name)))
                stack.enter_context(self.heartbeat.beating(self.run.heartbeat(self.name)))
                self._events = stack.enter_context(contextlib.closing(EventWriter(self.run.log(self.name))))
            yield self

    def defer_stops(self) -> None:
        """From here on a signal only sets `stop_requested`, so that the caller can save its work first."""
        self._stops_at_once = False

    def log(self, event: str, **fields: Any) -> None:
        if self._events:
            self._events.write(event, durable=True, **fields)

    def wait_until_prepared(self) -> None:
        with self.heartbeat.waiting("the run to be prepared"):
            while not self.run.is_prepared:
                time.sleep(0.05)

    def damage_seen_by_peer(self) -> list[str]:
        """Digests of this service's folders that the other one could not verify. Only their owner may act on them."""
        return self.peer_heartbeat().get("damaged", [])

    def peer_heartbeat(self) -> dict[str, Any]:
        return read_heartbeat(self.run.heartbeat("inferencer" if self.name == "trainer" else "trainer"))

    def recall(self, key: str) -> Any:
        """A choice that an earlier process of this service measured and stored, or None."""
        return self._choices().get(key)

    def remember(self, key: str, value: Any) -> None:
        replace_file(self.run.choices(self.name), json.dumps(self._choices() | {key: value}))

    def _choices(self) -> dict[str, Any]:
        path = self.run.choices(self.name)
        choices = json.loads(path.read_bytes()) if path.exists() else {"format": FORMAT}
        check_format(choices["format"], path)
        return choices

    def _on_signal(self, *_: object) -> None:
        is_first, self.stop_requested = not self.stop_requested, True
        if self._stops_at_once and is_first:
            raise Stopped


@functools.cache
def die_with_launcher() -> None:
    """A service whose supervisor or torchrun was killed must not live on, holding a lock and a GPU."""
    if SUPERVISOR_VARIABLE not in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    parent = int(os.environ.get(SUPERVISOR_VARIABLE, os.getppid()))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
