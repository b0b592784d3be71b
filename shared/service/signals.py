"""Being asked to stop: by Ctrl-C, SIGTERM, or a terminal that closes."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class _Stopped(BaseException):
    """Whatever is being written is simply dropped, as after a kill."""


class Stop:
    def __init__(self, at_once: bool = True) -> None:
        self.is_requested, self._at_once = False, at_once

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """A stop ends the block quietly."""
        with contextlib.suppress(_Stopped), contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
                for number in (signal.SIGTERM, signal.SIGINT, *[signal.SIGHUP] * (not is_under_nohup)):
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            yield

    def defer(self) -> None:
        """From here on a signal only sets `is_requested`, so that the caller can save its work first."""
        self._at_once = False

    def _on_signal(self, *_: object) -> None:
        is_first, self.is_requested = not self.is_requested, True
        if self._at_once and is_first:
            raise _Stopped
