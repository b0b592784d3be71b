"""`ance run`: start both services, restart what crashes, and stop both when asked."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

from ..shared.errors import CrashLoop, UserError
from ..shared.options import Options, gather_options
from ..shared.run.directory import SERVICES, Run, ServiceName
from ..shared.run.heartbeat import read_heartbeat
from ..shared.run.history import History
from ..shared.run.locks import refuse_if_held
from .devices import Share, available_cores, share_out, visible_gpus
from .processes import Processes
from .request import Request, settings_for
from .run_status import StatusReader

MAX_CRASHES = 5  # in a row, with nothing published in between
FIRST_BACK_OFF = 0.5  # seconds, doubled after each such crash
STOP_GRACE = 55.0  # seconds; docker-compose.yml allows 60

logger = logging.getLogger(__name__)


def run(
    run: str | Path, *, on_status: Callable[[dict[str, Any]], None] | None = None, **request: Unpack[Request]
) -> dict[str, Any]:
    """Train until the run is finished, or stopped by Ctrl-C or SIGTERM. Returns its status either way."""
    directory, options = Run(run), gather_options(**request)
    shares = share_out(settings_for(directory, options), visible_gpus(), available_cores())
    directory.create()
    for name in SERVICES:
        refuse_if_held(directory.lock(name))
    reader, stop = StatusReader(directory), threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        children = [_Supervised(name, directory, options, shares[name]) for name in SERVICES]
        stack.callback(_stop_all, children)
        was_prepared, shown_at = False, 0.0
        while not stop.is_set():
            if directory.is_prepared and not was_prepared:
                was_prepared = True
                logger.info("The trainer has %s, the inferencer %s.", shares["trainer"], shares["inferencer"])
            # A trainer started while the directory is away would take it for a new run.
            if directory.is_prepared or not was_prepared:
                if all([child.tend() for child in children]):  # noqa: C419 - both must be tended
                    break
                if on_status and time.monotonic() - shown_at > 0.5:
                    shown_at = time.monotonic()
                    on_status(reader.read())
            time.sleep(0.05)
    return reader.read()


class _Supervised:
    def __init__(self, name: ServiceName, run: Run, options: Options, share: Share) -> None:
        self._name: ServiceName = name
        self._run, self._history = run, History(run)
        self._start = lambda: Processes(name, run, options, share)
        self.processes: Processes | None = None
        self._has_ended = False
        self._num_crashes, self._start_at = 0, 0.0
        self._published: object = None

    def tend(self) -> bool:
        """Start or restart the service if that is due. Returns whether its work is done."""
        if self.processes:
            status = self.processes.poll()
            if status is None:
                return False
            refusal, self.processes = self.processes.refusal, None
            if refusal:
                raise UserError(refusal)
            self._has_ended = status == 0
            if not self._is_done():
                self._back_off(status)
        if self._is_done():
            return True
        if time.monotonic() >= self._start_at:
            self.processes, self._has_ended = self._start(), False
        return False

    def _is_done(self) -> bool:
        if not self._has_ended or not self._run.is_prepared:
            return False
        settings = self._run.patiently(self._run.settings)
        if self._history.is_finished(settings):
            return True
        last = self._history.checkpoints().get(self._history.last_step(settings))
        damaged = read_heartbeat(self._run.heartbeat("inferencer")).get("damaged", [])
        return self._name == "trainer" and last is not None and not (last.digest in damaged and not last.is_whole())

    def _back_off(self, status: int) -> None:
        published = None
        if self._run.is_prepared:
            published = list(self._history.checkpoints() if self._name == "trainer" else self._history.scores())
            published += sorted(self._run.work.glob("shards-*")) if self._name == "inferencer" else []
        self._num_crashes = self._num_crashes + 1 if published == self._published else 1
        self._published = published
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if self._num_crashes >= MAX_CRASHES:
            raise CrashLoop(f"The {self._name} {how}, {MAX_CRASHES} times in a row without progress. Giving up.")
        delay = FIRST_BACK_OFF * 2 ** (self._num_crashes - 1)
        logger.warning("The %s %s. Starting it again in %.1f s.", self._name, how, delay)
        self._start_at = time.monotonic() + delay


def _stop_all(children: list[_Supervised]) -> None:
    running = [child.processes for child in children if child.processes]
    for processes in running:
        processes.ask_to_stop()
    deadline = time.monotonic() + STOP_GRACE
    for processes in running:
        processes.finish(deadline)
