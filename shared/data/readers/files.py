"""Which reader a file goes to."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from .columnar import read_columnar
from .delimited import read_delimited
from .json_files import read_json
from .names import WORKBOOKS, kind_of, part_in, split_in
from .table import Hints, Table
from .text import TextFile
from .workbooks import read_workbook

logger = logging.getLogger(__name__)


def read_file(path: Path, hints: Hints, may_be_lines: bool = False) -> list[Table]:
    kind = kind_of(path)
    if kind in (".zip", ".bz2", ".xz", ".zst", ".tar", ".pkl"):
        raise UserError(f"ance does not read {kind} files such as {path}. Unpack it, or save it as CSV or JSON Lines.")
    if kind in (".parquet", ".arrow"):
        return [read_columnar(path)]
    if kind in WORKBOOKS:
        return _sheets(path, read_workbook(path, hints))
    file = TextFile.of(path, hints.encoding)
    with file.open() as text:
        start = text.read(4096).lstrip()
    if re.match(r"<(doc|top)>", start, re.IGNORECASE):
        raise UserError(f"{path} is in TREC's SGML, which ance does not read. ir_datasets does: give --data ir:NAME.")
    if kind in (".jsonl", ".ndjson", ".json") or (re.match(r'(\[\s*)?\{\s*"', start) and kind not in (".csv", ".tsv")):
        return read_json(file)
    return [read_delimited(file, hints, may_be_lines and kind not in (".csv", ".tsv", ".tab"))]


def _sheets(path: Path, sheets: dict[str, Table]) -> list[Table]:
    """Those whose names give their part, as files' names do in a folder; or else the only one that holds a table."""
    parts = {name: part_in(name) for name in sheets}
    if "corpus" not in parts.values() and "examples" not in parts.values():  # "Questions" then holds the answers too
        parts = dict.fromkeys(sheets)
    chosen = {name: sheet for name, sheet in sheets.items() if len(sheets) > 1 and (parts[name] or split_in(name))}
    unnamed = {name: sheet for name, sheet in sheets.items() if name not in chosen}
    if not any(parts[name] in (None, "examples") for name in chosen):
        tables = {name: sheet for name, sheet in unnamed.items() if sheet.has_header} or ({} if chosen else unnamed)
        if len(tables) > 1:
            raise UserError(
                f"{path} has several sheets that could be the data: {', '.join(tables):.200}. Call them train, dev, "
                "test, corpus or queries, or save one as a file of its own."
            )
        chosen |= tables
    if unread := [name for name in sheets if name not in chosen]:
        logger.info("%s: sheets not read: %.200s.", path, ", ".join(unread))
    if len(sheets) == 1:
        return list(chosen.values())
    return [replace(sheet, part=parts[name], split=split_in(name)) for name, sheet in chosen.items()]
