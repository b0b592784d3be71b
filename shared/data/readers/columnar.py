"""Parquet, and the Arrow files that `datasets` saves."""

import gzip
import io
from pathlib import Path

from ...errors import UserError
from .table import Rows, Table


def read_columnar(path: Path) -> Table:
    return Table(str(path), "row", _rows(path))


def _rows(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        source = io.BytesIO(gzip.decompress(path.read_bytes())) if path.suffix == ".gz" else str(path)
        is_arrow = ".arrow" in path.name
        batches = (
            pyarrow.ipc.open_stream(source) if is_arrow else pyarrow.parquet.ParquetFile(source).iter_batches(4096)
        )
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, EOFError) as error:
        raise UserError(f"Cannot read {path}: {error!s:.120}. Check the file.") from None
