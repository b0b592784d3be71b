"""Output files that appear whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..shared.errors import UserError
from ..shared.run.publish import explaining_full_disk


@contextmanager
def writing(path: str | Path, inputs: Iterable[str | Path | None] = ()) -> Iterator[BinaryIO]:
    """Opened before the work begins, so that a bad path is refused at once."""
    path = Path(path)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file.")
    if path.is_file() and any(path.resolve().is_relative_to(Path(source).resolve()) for source in inputs if source):
        raise UserError(f"{path} is among the inputs, and would be overwritten. Choose another name, or remove it.")
    is_device = path.exists() and not path.is_file()  # /dev/stdout, a pipe
    scratch = path if is_device else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = scratch.open("wb")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    try:
        with explaining_full_disk(path, 0), file:
            yield file
        if not is_device:
            scratch.replace(path)
    finally:
        if not is_device:
            scratch.unlink(missing_ok=True)
