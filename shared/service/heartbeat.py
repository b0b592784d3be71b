"""What a service says of itself, for `ance status` and `hangs.py`: a small file, rewritten twice a second."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..storage.publish import FORMAT, check_format, replace_file

_INTERVAL = 0.5


class Heartbeat:
    def __init__(self) -> None:
        self._fields: dict[str, Any] = {"format": FORMAT, "pid": os.getpid(), "activity": "starting", "progress": 0}
        self._progress_at, self._is_excused = time.monotonic(), False
        self._path: Path | None = None

    @property
    def activity(self) -> str:
        return self._fields["activity"]

    @property
    def progress(self) -> int | None:
        """None during a wait."""
        return None if self._is_excused or self._fields.get("waiting") else self._fields["progress"]

    def advance(self, **fields: Any) -> None:
        """Count one unit of progress, and update what is shown."""
        self._fields = self._fields | fields | {"progress": self._fields["progress"] + 1}
        self._progress_at = time.monotonic()

    @contextlib.contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        """Declare a wait, which is not a hang however long it lasts."""
        self.advance(waiting=reason)
        try:
            yield
        finally:
            self.advance(waiting=None)

    @contextlib.contextmanager
    def excused(self) -> Iterator[None]:
        """A wait for the other ranks, which is not shown. Whichever of them hangs will notice that itself."""
        self._is_excused = True
        try:
            yield
        finally:
            self._progress_at, self._is_excused = time.monotonic(), False

    def leave_error(self, error: str) -> None:
        self.advance(error=error)
        self._write()

    @contextlib.contextmanager
    def beating(self, path: Path) -> Iterator[None]:
        """Write the file until the block ends, and leave in it how the block ended."""
        self._path, done = path, threading.Event()

        def beat() -> None:
            while not done.wait(_INTERVAL):
                self._write()

        self._write()
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        except Exception as error:
            self.advance(error=str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}")
            raise
        finally:
            done.set()
            thread.join()
            self.advance(exited=True)
            self._write()

    def _write(self) -> None:
        stalled = 0.0 if self.progress is None else time.monotonic() - self._progress_at
        with contextlib.suppress(OSError, UserError):  # the service's real work reports a full or missing disk
            if path := self._path:
                path.parent.mkdir(exist_ok=True)
                replace_file(path, json.dumps(self._fields | {"stalled_seconds": round(stalled, 1)}), durable=False)


def read_heartbeat(path: Path) -> dict[str, Any]:
    """The last beat, or {}. A frozen process writes none, so the file's age counts as stalled time."""
    try:
        beat, age = json.loads(path.read_bytes()), time.time() - path.stat().st_mtime
    except (OSError, ValueError):
        return {}
    check_format(beat.pop("format"), path)
    return beat | {"stalled_seconds": round(beat["stalled_seconds"] + max(0.0, age - _INTERVAL), 1)}
