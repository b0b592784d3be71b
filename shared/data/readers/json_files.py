"""JSON: a record a line, an array of records, or one document that holds a whole data set."""

import itertools
import json
import re
from types import SimpleNamespace
from typing import Any

from ...errors import UserError
from .documents import tables_in
from .table import Record, Rows, Table, numbered
from .text import TextFile


def read_json(file: TextFile) -> list[Table]:
    def table(unit: str, rows: Rows, has_header: bool = True) -> list[Table]:
        return [Table(str(file.path), unit, rows, has_header, file.encoding)]

    with file.open() as text:
        start = text.read(4096).lstrip()
    is_row = re.match(r'\[ *[-\d"][^\n]*\]\s*(\[|$)', start) and ".jsonl" in file.path.name  # as in ColBERT's triples
    if start.startswith("[") and not is_row:
        return table("record", _array(file), has_header=not re.match(r"\[\s*\[", start))
    lines = list(itertools.islice(filter(str.strip, file.lines()), 2))
    if is_row or not lines or (len(lines) == 2 and (lines[1][0] == "{" or lines[0].rstrip().endswith("}"))):
        return table("line", _lines(file), has_header=not is_row)
    try:
        document = json.loads("".join(file.lines()))
    except (ValueError, RecursionError) as error:
        raise _invalid(file, getattr(error, "lineno", 1), error) from None
    return tables_in(_record(file, "record", 1, document), str(file.path), file.encoding)


def _lines(file: TextFile) -> Rows:
    for number, line in enumerate(file.lines(), 1):
        if not line.isspace():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise _invalid(file, number, error) from None
            yield number, record if type(record) is dict else _record(file, "line", number, record)


def _array(file: TextFile) -> Rows:
    """Streamed, because DPR's training file is one array of 7 GB."""
    import ijson

    number = 0
    with file.open() as text:
        utf8: Any = SimpleNamespace(read=lambda size: text.read(size).encode())
        try:
            for number, value in enumerate(ijson.items(utf8, "item", use_float=True), 1):
                yield number, _record(file, "record", number, value)
        except ijson.JSONError as error:
            reason = str(error).partition("\n")[0].partition("\\n")[0]
            raise UserError(f"{file.path}, record {number + 1}: {reason} Correct it.") from None


def _record(file: TextFile, unit: str, number: int, value: Any) -> Record:
    if isinstance(value, list):
        return dict(zip(numbered(len(value)), value, strict=True))
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise UserError(f"{file.path}, {unit} {number}: a record is a {{...}} with named fields, not a bare value.")
    return value


def _invalid(file: TextFile, number: int, error: Exception) -> UserError:
    return UserError(f"{file.path}, line {number}: not valid JSON ({getattr(error, 'msg', error)}). Correct it.")
