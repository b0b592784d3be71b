"""Locks by `lockf`: it works on NFS, and the kernel lets go when the holder dies."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import UserError

_PATIENCE = 3.0  # seconds: a holder that has just been killed may take a moment to go
_BUSY = (errno.EACCES, errno.EAGAIN)

# Closing any handle on a file drops the process's lock on it, so a holder must never open its own lock again.
_held: set[Path] = set()


@contextmanager
def hold(path: Path) -> Iterator[int]:
    """Yields the inode, by which the holder can tell that the file is still its own."""
    path = path.resolve()
    refuse_if_held(path)
    with path.open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise _refusal(path) from None
        _held.add(path)
        try:
            yield os.fstat(file.fileno()).st_ino
        finally:
            _held.discard(path)


def is_held(path: Path) -> bool:
    """Look without taking the lock, so that looking never turns a starting service away."""
    if path.resolve() in _held:
        return True
    try:
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        return False
    with file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            if error.errno in _BUSY:
                return True
            raise
    return False


def wait_until_free(path: Path) -> bool:
    """For a few seconds at most."""
    deadline = time.monotonic() + _PATIENCE
    while is_held(path):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def refuse_if_held(path: Path) -> None:
    if not wait_until_free(path):
        raise _refusal(path)


def _refusal(path: Path) -> UserError:
    return UserError(f"Another {path.stem} is working on {path.parents[1]}. Stop it first, or choose another run.")
