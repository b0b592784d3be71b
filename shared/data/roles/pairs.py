"""Small tables of ids and values, whose columns go by fixed names: TREC runs and evidence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import UserError
from ..readers.files import read_file
from ..readers.table import BadRecord, Hints, Record, Rows, Table, plain_name
from .sample import listed
from .vocabulary import KNOWN


def read_named(path: Path, headerless: Mapping[int, Sequence[str]], has_comments: bool = False) -> Table:
    """Records under plain names. Without a header, the number of columns gives the names."""

    def rows(table: Table) -> Rows:
        for number, record in table.rows:
            if not table.has_header and len(record) not in headerless:
                widths = " or ".join(map(str, headerless))
                raise UserError(
                    f"{table.place(number)}: {len(record)} columns, not {widths}. Add a header that names them."
                )
            names: Iterator[str] | Any = map(plain_name, record) if table.has_header else headerless[len(record)]
            yield number, dict(zip(names, record.values(), strict=True))

    tables = read_file(path, Hints({*KNOWN, "rank"}, has_comments=has_comments))
    if len(tables) != 1:
        raise UserError(f"{path} holds {len(tables)} tables, where one is needed. Save it as a file of its own.")
    return replace(tables[0], rows=rows(tables[0]))


def first_of(record: Record, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in record), None)


def key_among(record: Record, names: tuple[str, ...]) -> str:
    if (key := first_of(record, names)) is None:
        raise BadRecord(f"there is no {names[0]!r} column, only {listed(list(record))}. Add or rename one")
    return key
