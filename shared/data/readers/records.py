"""Files in, records out, whichever way they were saved. Every complaint names the file and the line."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ...errors import UserError

MAX_LINE = 64 << 20  # characters

Record = dict[str, Any]
T = TypeVar("T")

csv.field_size_limit(MAX_LINE)


class BadRecord(Exception):
    """What is wrong with one record, and the cure. `Records` adds where it stands."""


@dataclass(frozen=True)
class Records:
    source: str
    unit: str  # what the numbers count: lines, rows or records
    numbered: Iterable[tuple[int, Record]]

    def map(self, convert: Callable[[Record], T]) -> Iterator[T]:
        for number, record in self.numbered:
            try:
                yield convert(record)
            except BadRecord as error:
                raise UserError(f"{self.source}, {self.unit} {number}: {error}.") from None

    def for_each(self, handle: Callable[[Record], object]) -> None:
        deque(self.map(handle), 0)


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{path}, line {number}: it is longer than {MAX_LINE:,} characters. Split the record.")
            if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                raise UserError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8, without NULs.")
            yield line


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    try:
        raw = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        with io.TextIOWrapper(raw, encoding="utf-8-sig", errors="surrogateescape") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_json_lines(path: Path) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise UserError(
                f"{path}, line {number}: not valid JSON ({reason}). Write one whole object a line."
            ) from None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: not a JSON object. Write one {{...}} a line.")
        yield number, with_plain_keys(record)


def with_plain_keys(record: Record) -> Record:
    return {plain_name(key): value for key, value in record.items()}


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`Query ID`, `query-id` and `query_id` are one name. `_id` stays apart from `id`: some files have both."""
    return "_id" if name.strip().lower() == "_id" else re.sub(r"[\W_]+", "", name.lower())


@lru_cache(maxsize=1024)
def first_of(keys: tuple[str, ...], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in keys), None)


def key_among(record: Record, names: tuple[str, ...]) -> str:
    for name in names:
        if name in record:
            return name
    raise BadRecord(f"there is no {names[0]!r} field, only {', '.join(map(repr, record))}. Add or rename one")


def as_id(value: Any) -> str:
    """Ids are text: `007` and `7` differ. A JSON number counts as its digits."""
    if isinstance(value, str) and (value := value.strip()):
        return value
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    raise BadRecord(f"{value!r} is not an id. Use text or a whole number")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or value != value:  # pandas writes NaN for an empty cell
        return ""
    if isinstance(value, int | float):
        return str(value)
    raise BadRecord(f"a {type(value).__name__} stands where text should. Use a string")


def as_grade(value: Any) -> int:
    try:
        grade = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        grade = float("nan")
    if not grade.is_integer() or abs(grade) > 1_000_000:
        raise BadRecord(f"{value!r} is not a judgment. Use a whole number: 0 for not relevant, 1 or more for relevant")
    return int(grade)


_UNDECODED = re.compile("[\udc80-\udcff]")
