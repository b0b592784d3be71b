"""What every reader gives: records under the file's own column names. Every complaint names the file and the line."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeVar

from ...errors import UserError

Record = dict[str, Any]
Rows = Iterator[tuple[int, Record]]
Part = Literal["corpus", "queries", "examples"]
T = TypeVar("T")


class BadRecord(Exception):
    """What is wrong with one record, and the cure. `Table` adds where it stands."""


@dataclass(frozen=True)
class Hints:
    """What a reader may be told."""

    known: Collection[str] = ()  # plain names, of which two make a row the header
    named: Collection[str] = ()  # those that the user has given a role, of which one does
    encoding: str | None = None
    has_comments: bool = False


@dataclass(frozen=True)
class Table:
    source: str
    unit: str  # what the numbers count: lines, rows or records
    rows: Iterable[tuple[int, Record]]
    has_header: bool = True  # if not, the columns are called "1", "2" and so on
    encoding: str | None = None
    part: Part | None = None  # where the format itself says so
    split: str | None = None

    def place(self, number: int) -> str:
        return f"{self.source}, {self.unit} {number}"

    def map(self, convert: Callable[[Record], T]) -> Iterator[T]:
        for number, record in self.rows:
            try:
                yield convert(record)
            except BadRecord as error:
                raise UserError(f"{self.place(number)}: {error}.") from None


def numbered(width: int) -> list[str]:
    return [str(number) for number in range(1, width + 1)]


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`Query ID`, `query-id` and `query_id` are one name. `_id` stays apart from `id`: some files have both."""
    return "_id" if name.strip().lower() == "_id" else re.sub(r"[\W_]+", "", name.lower())
