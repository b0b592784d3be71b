"""Logs in JSON Lines, for people and the report. A kill can tear the last line, so both ends expect that."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .publish import FORMAT, check_format, explaining_write_errors


class EventWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()

    def write(self, event: str, **fields: Any) -> None:
        with explaining_write_errors(self._path):
            if not os.fstat(self._file.fileno()).st_nlink:  # someone has cleared the logs away
                self.close()
                self._open()
            self._file.write(json.dumps({"event": event, "time": round(time.time(), 3), **fields}).encode() + b"\n")
            self._file.flush()

    def _open(self) -> None:
        self._path.parent.mkdir(exist_ok=True)
        self._file = self._path.open("a+b")
        if self._file.tell() and os.pread(self._file.fileno(), 1, self._file.tell() - 1) != b"\n":
            self._file.write(b"\n")
        self.write("opened", format=FORMAT)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk has been reported by `write`
            self._file.close()


class EventReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset, self._first_line = 0, b""

    def read(self) -> Iterator[dict[str, Any]]:
        """The events that have been completed since the last call."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            if (first := file.readline()) != self._first_line:  # it has the time at which this log was begun
                self._offset, self._first_line = 0, first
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
