"""Any supported file as a stream of records: JSON Lines, a JSON array, Parquet or a table, plain or gzipped."""

import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import UserError
from .records import Record, Records, open_text, read_json_lines, read_lines, with_plain_keys
from .tables import Columns, read_table
from .vocabulary import KNOWN

KINDS = {".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".tab", ".txt", ".qrels", ".trec"}


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, columns_of: Columns) -> Records:
    """`columns_of` names the columns of a table that has no header."""
    kind = kind_of(path)
    if kind in (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".tar", ".pkl"):
        raise UserError(f"ance does not read {kind} files such as {path}. Unpack it, or save it as CSV in UTF-8.")
    if kind == ".parquet":
        return Records(str(path), "row", _read_parquet(path))
    with open_text(path) as file:
        first = file.read(4096).lstrip()[:1]
    if first == "[" and kind in (".json", ".jsonl"):
        return Records(str(path), "record", _read_json_array(path))
    if kind in (".jsonl", ".ndjson", ".json") or (first == "{" and kind not in KINDS):
        return Records(str(path), "line", read_json_lines(path))
    return Records(str(path), "line", read_table(path, KNOWN, columns_of))


def read_plain_lines(path: Path) -> Records:
    lines = enumerate(read_lines(path), 1)
    return Records(str(path), "line", ((number, {"text": line}) for number, line in lines if not line.isspace()))


def _read_json_array(path: Path) -> Iterator[tuple[int, Record]]:
    """Streamed, because DPR's training file is one array of 7 GB."""
    import ijson

    number = 0
    with open_text(path) as file:
        raw: Any = file.buffer
        raw.seek(3 if raw.read(3) == b"\xef\xbb\xbf" else 0)
        try:
            for number, record in enumerate(ijson.items(raw, "item", use_float=True), 1):
                if not isinstance(record, dict):
                    raise UserError(f"{path}, record {number}: not a JSON object. Write an array of {{...}}.")
                yield number, with_plain_keys(record)
        except (ijson.JSONError, UnicodeDecodeError) as error:
            reason = str(error).partition("\n")[0].partition("\\n")[0]
            raise UserError(
                f"{path}, record {number + 1}: {reason} Correct it, and save it as JSON in UTF-8."
            ) from None


def _read_parquet(path: Path) -> Iterator[tuple[int, Record]]:
    import pyarrow
    import pyarrow.parquet

    try:
        source = io.BytesIO(gzip.decompress(path.read_bytes())) if path.suffix == ".gz" else path
        batches = pyarrow.parquet.ParquetFile(source).iter_batches(4096)
        yield from enumerate((with_plain_keys(row) for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, EOFError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}. Check the file.") from None
