"""The files and folders that a user names as output. They appear whole, and displace nothing that was not named."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import UserError
from .publish import check_room, explaining_write_errors, flush, is_scratch, scratch_beside, seal


@contextmanager
def writing(path: str | Path, inputs: Iterable[str | Path | None] = ()) -> Iterator[BinaryIO]:
    """Opened before the work begins, so that a bad path is refused at once."""
    path = Path(path)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file.")
    if path.is_file() and any(path.resolve().is_relative_to(Path(source).resolve()) for source in inputs if source):
        raise UserError(f"{path} is among the inputs, and would be overwritten. Choose another name, or remove it.")
    is_device = path.exists() and not path.is_file()  # /dev/stdout, a pipe
    path = path if is_device else path.resolve()  # a link is written through, not replaced
    scratch = path if is_device else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = scratch.open("wb")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    try:
        with explaining_write_errors(path), file:
            yield file
        if not is_device:
            scratch.replace(path)
    finally:
        if not is_device:
            scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, meta: dict[str, Any], num_bytes: int, last: str) -> Iterator[Path]:
    """Yield a folder to fill, whose contents then appear at `path`, with a manifest.

    An empty folder that stands there already is filled and not replaced, since it may be a mount point or some shell's
    working directory. The entry called `last` then arrives last.
    """
    scratch = scratch_beside(path / path.name if path.is_dir() else path)
    with ExitStack() as stack:
        stack.enter_context(explaining_write_errors(path, num_bytes))
        _refuse_unless_free(path)
        try:
            scratch.mkdir(parents=True)
        except (FileExistsError, NotADirectoryError) as error:
            raise UserError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        stack.enter_context(_locked(scratch))
        check_room(scratch, num_bytes)
        yield scratch
        seal(scratch, meta)
        if path.exists() or not _renamed(scratch, path):
            _move_into(path, sorted(scratch.iterdir(), key=lambda entry: (entry.name == last, entry.name)))
        flush(scratch.parent)


def _refuse_unless_free(path: Path) -> None:
    """What a killed writer left does not count, and is cleared away."""
    inside = list(path.iterdir()) if path.is_dir() else []
    if os.path.lexists(path) and (
        not path.is_dir() or any(not is_scratch(p) and p.name != "lost+found" for p in inside)
    ):
        raise UserError(f"{path} already exists. Choose a new or empty folder.")
    beside = [other for other in path.parent.glob(".*") if other.name[:-12] == scratch_beside(path).name[:-12]]
    for scratch in filter(is_scratch, inside + beside):
        try:
            with _locked(scratch):
                shutil.rmtree(scratch, ignore_errors=True)
        except BlockingIOError:
            raise UserError(f"Another command is writing {path}. Choose another folder.") from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # NFS cannot lock a folder. Two writers still cannot both succeed.
            if isinstance(error, BlockingIOError):
                raise
        yield
    finally:
        os.close(descriptor)


def _renamed(folder: Path, path: Path) -> bool:
    with suppress(OSError):  # someone has just put something there
        return bool(folder.rename(path))
    return False


def _move_into(folder: Path, entries: list[Path]) -> None:
    """Each name is first claimed by making it, which fails if it is taken. If one is, all go back."""
    for count, entry in enumerate(entries):
        try:
            (folder / entry.name).mkdir() if entry.is_dir() else (folder / entry.name).touch(exist_ok=False)
        except (FileExistsError, NotADirectoryError):
            for moved in entries[:count]:
                (folder / moved.name).rename(moved)
            raise UserError(f"{folder / entry.name} already exists. Choose a new or empty folder.") from None
        entry.replace(folder / entry.name)
    flush(folder)
