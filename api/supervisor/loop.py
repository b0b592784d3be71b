"""`ance run`: start both services, restart what crashes or hangs, and stop both when asked."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

from ...shared.devices.machine import available_cores, visible_gpus
from ...shared.errors import CrashLoop, UserError
from ...shared.prepare.request import settings_for
from ...shared.run import policy
from ...shared.run.directory import SERVICES, Run, ServiceName
from ...shared.run.history import History
from ...shared.service.hangs import TICK, Stillness
from ...shared.service.signals import Stop
from ...shared.settings.options import Options, Request, gather_options
from ..monitoring.status import StatusReader
from .processes import Processes
from .shares import Share, goes_by_work, share_out

MAX_CRASHES = 5  # in a row, with nothing published in between
FIRST_BACK_OFF = 0.5  # seconds, doubled after each such crash
STOP_GRACE = 55.0  # seconds; docker-compose.yml allows 60

logger = logging.getLogger(__name__)


def run(
    run: str | Path, *, on_status: Callable[[dict[str, Any]], None] | None = None, **request: Unpack[Request]
) -> dict[str, Any]:
    """Train until the run is finished, or stopped by a signal. Returns its status either way."""
    directory, options = Run(run), gather_options(**request)
    settings, gpus, num_cores = settings_for(directory, options), visible_gpus(), available_cores()
    shares, reader, stop = share_out(settings, gpus, num_cores), StatusReader(directory), Stop(at_once=False)

    def show() -> None:
        if on_status:
            on_status(reader.read())

    with directory.made_or_removed(), stop.listening():
        for name in SERVICES:
            directory.refuse_if_running(name)
        if goes_by_work(settings, gpus):  # which is known only once the run is prepared
            if not directory.is_prepared:
                preparing = _Preparing("trainer", directory, options, Share(1, num_cores, gpus))
                _supervise(directory, [preparing], stop, show)
            if not stop.is_requested:
                shares = share_out(settings_for(directory, options), gpus, num_cores, _trainer_share(directory))
        _supervise(directory, [_Supervised(name, directory, options, shares[name]) for name in SERVICES], stop, show)
    return reader.read()


def _trainer_share(run: Run) -> float:
    from .workload import Workload

    return Workload.of_run(run).trainer_share


def _supervise(run: Run, children: list["_Supervised"], stop: Stop, show: Callable[[], None]) -> None:
    was_prepared, ticked_at = False, 0.0
    try:
        while not stop.is_requested:
            was_prepared |= run.is_prepared
            # A trainer started while the directory is away would take it for a new run.
            if run.is_prepared or not was_prepared:
                if all([child.tend() for child in children]):  # noqa: C419 - both must be tended
                    break
                if time.monotonic() - ticked_at > TICK:
                    ticked_at = time.monotonic()
                    for child in children:
                        child.kill_if_frozen()
                    show()
            time.sleep(0.05)
    finally:
        _stop_all(children)


class _Supervised:
    entry: str | None = None  # what its processes run, if not the service

    def __init__(self, name: ServiceName, run: Run, options: Options, share: Share) -> None:
        self._name: ServiceName = name
        self._run, self._history = run, History(run)
        self._start = lambda: Processes(self.entry or name, run, options, share)
        self.processes: Processes | None = None
        self._has_ended = False
        self._num_crashes, self._start_at = 0, 0.0
        self._published: object = None
        self._stillness = Stillness(run)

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
            self.processes, self._has_ended, self._stillness = self._start(), False, Stillness(self._run)
        return False

    def kill_if_frozen(self) -> None:
        """Any other hang, a service notices itself."""
        if self.processes and self._stillness.is_silent(self._run.heartbeat(self._name)):
            logger.warning("The %s is hung: no sign of life for %.0f s.", self._name, self._stillness.seconds)
            self.processes.finish(time.monotonic())

    def _is_done(self) -> bool:
        if not self._has_ended or not self._run.is_prepared:
            return False
        state = self._history.state()
        return policy.is_finished(state) or (self._name == "trainer" and policy.is_trained(state))

    def _back_off(self, status: int) -> None:
        published = None
        if self._run.is_prepared:
            state, shards = self._history.state(), sorted(self._run.work.glob("shards-*"))
            published = list(state.checkpoints) if self._name == "trainer" else (state.all_results, shards)
        self._num_crashes = self._num_crashes + 1 if published == self._published else 1
        self._published = published
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if self._num_crashes >= MAX_CRASHES:
            raise CrashLoop(f"The {self._name} {how}, {MAX_CRASHES} times in a row without progress. Giving up.")
        delay = FIRST_BACK_OFF * 2 ** (self._num_crashes - 1)
        logger.warning("The %s %s. Starting it again in %.1f s.", self._name, how, delay)
        self._start_at = time.monotonic() + delay


class _Preparing(_Supervised):
    entry = "prepare"

    def _is_done(self) -> bool:
        return self._has_ended and self._run.is_prepared


def _stop_all(children: list[_Supervised]) -> None:
    running = [child.processes for child in children if child.processes]
    for processes in running:
        processes.ask_to_stop()
    deadline = time.monotonic() + STOP_GRACE
    for processes in running:
        processes.finish(deadline)
