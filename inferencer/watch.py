"""Waking up when a checkpoint appears. By polling mtimes, because inotify is silent on NFS and on some bind mounts."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers.polling import PollingObserver

_POLL_SECONDS = 0.05
_LONGEST_SLEEP = 0.5  # settings and locks change without touching the folder, and a watch ends if its mount drops out


class _Alarm(FileSystemEventHandler):
    def __init__(self) -> None:
        self._rung = threading.Event()

    def on_any_event(self, event: FileSystemEvent) -> None:
        self._rung.set()

    def sleep(self) -> None:
        self._rung.wait(_LONGEST_SLEEP)
        self._rung.clear()


@contextmanager
def watching(folder: Path) -> Iterator[Callable[[], None]]:
    """Yield a function that sleeps until the folder has changed. A change only wakes the caller; manifests decide."""
    alarm, observer = _Alarm(), PollingObserver(timeout=_POLL_SECONDS)
    observer.schedule(alarm, str(folder))
    observer.start()
    try:
        yield alarm.sleep
    finally:
        observer.stop()
