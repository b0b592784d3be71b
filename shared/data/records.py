"""Files in, records out, whichever way they were saved. Every complaint names the file and the line."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import UserError

MAX_LINE = 64 << 20  # characters

Record = dict[str, Any]

csv.field_size_limit(MAX_LINE)


class BadRecord(Exception):
    """What is wrong with one record, and the cure. `for_each` adds where it stands."""


def for_each(path: Path, records: Iterable[tuple[int, Any]], handle: Callable[[Any], object]) -> None:
    for number, record in records:
        try:
            handle(record)
        except BadRecord as error:
            raise UserError(f"{path}, line {number}: {error}.") from None


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{path}, line {number}: it is longer than {MAX_LINE:,} characters. Split the record.")
            if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                raise UserError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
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
    """`Query ID`, `query-id` and `query_id` are one name."""
    return re.sub(r"[\W_]+", "", name.lower())


def pick(record: Record, names: tuple[str, ...]) -> Any:
    for name in names:
        if name in record:
            return record[name]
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
