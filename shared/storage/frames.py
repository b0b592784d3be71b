"""Data that is held in memory, as files: the services are other processes, and read it as they read any."""

import atexit
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..errors import UserError
from .publish import checksum_of, digest_of

Data = Any  # a path; a DataFrame, a Dataset, an Arrow table or a list of dicts; or a mapping of splits to those


def as_location(data: Data) -> str | None:
    if data is None or isinstance(data, str | os.PathLike):
        return None if data is None else os.fspath(data)
    has_splits = isinstance(data, Mapping)
    with tempfile.TemporaryDirectory(dir=_scratch()) as written:
        folder = Path(written, "data")
        folder.mkdir()
        for name, table in (data if has_splits else {"data": data}).items():
            with (folder / f"{Path(str(name)).name}.jsonl").open("w") as file:
                file.writelines(json.dumps(record, default=_plain) + "\n" for record in _records(table, has_splits))
        kept = _scratch() / digest_of([(path.name, checksum_of(path)) for path in sorted(folder.iterdir())])
        if not kept.exists():
            folder.rename(kept)
    return str(kept if has_splits else kept / "data.jsonl")


def _records(table: Any, is_split: bool) -> Iterable[Any]:
    if hasattr(table, "to_batches"):  # Arrow
        return (row for batch in table.to_batches(4096) for row in batch.to_pylist())
    if hasattr(table, "reset_index") and table.ndim == 1:  # pandas
        return _records(table.tolist(), is_split)
    if hasattr(table, "reset_index"):  # an index counts as a column only if it has a name
        frame = table.reset_index(drop=not any(table.index.names))
        frame.columns = [".".join(filter(None, map(str, own))) if type(own) is tuple else own for own in frame.columns]
        return frame.astype(object).where(frame.notna(), None).to_dict("records")
    if hasattr(table, "with_format") and hasattr(table, "iter"):  # datasets
        return (row for batch in table.with_format("arrow").iter(4096) for row in batch.to_pylist())
    if isinstance(table, list | tuple) and all(isinstance(row, dict if is_split else dict | str) for row in table):
        return ({"text": row} if isinstance(row, str) else row for row in table)
    raise UserError(
        f"ance cannot read a {type(table).__name__} like this as data. Give a path, a DataFrame, a Dataset, an Arrow "
        "table or a list of dicts, or a dict of those by split."
    )


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else None if isinstance(value, bytes) else str(value)


@functools.cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="ance-data-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
