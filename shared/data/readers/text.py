"""Text files, plain or gzipped."""

import contextlib
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer

from ...errors import UserError

MAX_LINE = 64 << 20  # characters

_ENCODINGS = {"utf_8": "utf-8", "utf_16": "utf-16", "cp1252": "windows-1252"}  # as Excel saves text
_SAMPLE_BYTES = 16 << 20
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_MISTAKEN = re.compile(
    "[\0\udc80-\udcff]|[ÂÃ][\xa0-\xbfŸœ–„]|â€|[À-ÿ]{5}"
)  # UTF-8 or another script, read as Windows-1252
_CURE = "Save the whole file as UTF-8, or name its encoding with --set data.encoding=NAME."


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @classmethod
    def of(cls, path: Path, encoding: str | None) -> "TextFile":
        if encoding:
            return cls(path, encoding)
        with _opened(path) as file:
            sample = file.read(_SAMPLE_BYTES) + file.readline(1 << 20)
        sample += b"\0" * (len(sample) >= _SAMPLE_BYTES and len(sample) % 2)  # the other half of UTF-16's line break
        fits = charset_normalizer.from_bytes(sample, cp_isolation=list(_ENCODINGS), threshold=math.inf)
        likely = {name for fit in fits for name in fit.could_be_from_charset if name != "cp1252" or fit.chaos < 1}
        if not likely:
            raise UserError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {_CURE}")
        return cls(path, next(shown for name, shown in _ENCODINGS.items() if name in likely))

    @contextlib.contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with _opened(self.path) as raw, io.TextIOWrapper(raw, encoding, "surrogateescape") as file:
                yield file
        except UnicodeError:
            raise UserError(f"{self.path} is not {self.encoding} text. {_CURE}") from None

    def lines(self) -> Iterator[str]:
        wrong = _MISTAKEN if self.encoding == "windows-1252" else _UNDECODED
        with self.open() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise UserError(
                        f"{self.path}, line {number}: it is longer than {MAX_LINE:,} characters. Split the record."
                    )
                if ("\0" in line or not line.isascii()) and wrong.search(line):
                    raise UserError(f"{self.path}, line {number}: this is not {self.encoding} text. {_CURE}")
                yield line


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
