"""Append-only logs in JSON Lines. A kill can tear the last line, so both ends expect that."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .publish import FORMAT, check_format, explaining_full_disk


class EventWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("a+b")
        if self._file.tell() and os.pread(self._file.fileno(), 1, self._file.tell() - 1) != b"\n":
            self._file.write(b"\n")
        self.write("opened", format=FORMAT)

    def write(self, event: str, durable: bool = False, **fields: Any) -> None:
        with explaining_full_disk(self._path, 0):
            self._file.write(json.dumps({"event": event, "time": round(time.time(), 3), **fields}).encode() + b"\n")
            self._file.flush()
            if durable:
                os.fsync(self._file.fileno())

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk has been reported by `write`
            self._file.close()


class EventReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read(self) -> Iterator[dict[str, Any]]:
        """The events that have been completed since the last call."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                try:
                    event = json.loads(line.decode())
                except ValueError:
                    continue
                if "format" in event:
                    check_format(event["format"], self._path)
                yield event
