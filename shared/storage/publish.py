"""The one way that anything reaches the run directory: whole, checksummed and durable, or not at all.

A folder is written under a hidden name, given a manifest, flushed and renamed. Its contents never change afterwards, so
the manifest's digest is its identity.
"""

import errno
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash

from ..errors import Damaged, DiskFull, UserError

FORMAT = 2
MANIFEST = "manifest.json"
_SCRATCH = re.compile(r"\.scratch-.*-[0-9a-f]{12}")
_NUM_DAMAGED_KEPT = 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published:
    path: Path
    digest: str
    meta: dict[str, Any]
    files: dict[str, list[Any]]  # name -> [size, checksum]

    @classmethod
    def open(cls, path: Path) -> "Published":
        """Read the manifest. FileNotFoundError means that the folder has gone: list again."""
        with _reading(path):
            manifest = json.loads((path / MANIFEST).read_bytes())
            check_format(manifest["format"], path)
            digest = manifest.pop("digest")
            if digest != digest_of(manifest):
                raise ValueError("its manifest was altered")
            return cls(path, digest, manifest["meta"], manifest["files"])

    def verify(self) -> "Published":
        with _reading(self.path):
            for name, (size, checksum) in self.files.items():
                if (self.path / name).stat().st_size != size or checksum_of(self.path / name) != checksum:
                    raise ValueError(f"{name} was truncated or altered")
        return self

    def only(self, is_wanted: Callable[[str], bool]) -> "Published":
        return replace(self, files={name: entry for name, entry in self.files.items() if is_wanted(name)})

    def copy_to(self, folder: Path, link: bool = False) -> None:
        """The files without the manifest; by hard links if asked, and if the file system has them."""
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if link:
                with suppress(OSError):
                    os.link(self.path / name, folder / name)
                    continue
            shutil.copyfile(self.path / name, folder / name)

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.files.values())


@contextmanager
def publish(path: Path, meta: dict[str, Any], num_bytes: int = 0) -> Iterator[Path]:
    """Yield an empty folder to fill, then make it appear at `path`, in place of any that was there.

    `meta` goes into the manifest as it stands when the block ends. `num_bytes` is the room that the folder will need.
    """
    scratch = scratch_beside(path)
    try:
        with explaining_write_errors(path, num_bytes):
            path.parent.mkdir(exist_ok=True)  # never its parents: a run that has vanished must not be made anew
            check_room(path.parent, num_bytes)
            scratch.mkdir()
            yield scratch
            seal(scratch, meta)
            if path.exists():
                discard(path)
            scratch.rename(path)
            flush(path.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def replace_file(path: Path, text: str, durable: bool = True) -> None:
    """Swap one small file for a new version, so that a reader sees either whole."""
    scratch = scratch_beside(path)
    try:
        with explaining_write_errors(path, len(text)):
            scratch.write_text(text, encoding="utf-8")
            if durable:
                flush(scratch)
            scratch.replace(path)
            if durable:
                flush(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Delete a folder without any reader seeing half of it."""
    shutil.rmtree(path.rename(scratch_beside(path)), ignore_errors=True)


def set_aside(path: Path, reason: str) -> None:
    """Take a folder out of use, and keep it for the user to look at."""
    aside = path.rename(path.with_name(f"set-aside-{path.name}-{uuid.uuid4().hex[:6]}"))
    logger.warning("%s. It is now %s, and is passed over.", reason, aside.name)
    for old in sorted(path.parent.glob("set-aside-*"), key=lambda path: path.stat().st_ctime)[:-_NUM_DAMAGED_KEPT]:
        discard(old)


def sweep(folder: Path) -> None:
    """Delete what a killed writer left. Only the owner of the folder may call this."""
    for scratch in filter(is_scratch, folder.glob(".*")):
        shutil.rmtree(scratch, ignore_errors=True) if scratch.is_dir() else scratch.unlink()


def is_scratch(path: Path) -> bool:
    return bool(_SCRATCH.fullmatch(path.name))


def check_room(folder: Path, num_bytes: int) -> None:
    if shutil.disk_usage(folder).free < num_bytes:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this ance reads formats up to {FORMAT}. Upgrade ance.")


@contextmanager
def explaining_write_errors(path: Path, num_bytes: int = 0) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # By text, because safetensors and tokenizers wrap the system's error in types of their own.
        if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            raise DiskFull(path, num_bytes) from None
        if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise UserError(f"{error.filename or path}: {error.strerror}. Change that, or work on a copy.") from None
        raise


def checksum_of(path: Path) -> str:
    checksum = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def digest_of(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def seal(folder: Path, meta: dict[str, Any]) -> None:
    paths = sorted(folder.rglob("*"))
    files = {
        str(path.relative_to(folder)): [path.stat().st_size, checksum_of(path)] for path in paths if path.is_file()
    }
    manifest = {"format": FORMAT, "meta": meta, "files": files}
    (folder / MANIFEST).write_text(json.dumps(manifest | {"digest": digest_of(manifest)}, allow_nan=False))
    mode = (folder / MANIFEST).stat().st_mode
    for name in files:
        (folder / name).chmod(mode)  # safetensors ignores the umask, and the peer may run as another user
    for path in [*paths, folder / MANIFEST, folder]:
        flush(path)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    """Tell a damaged folder from one that was pruned, replaced or unmounted while it was being read."""
    before = folder.stat().st_ino
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        is_back = isinstance(error, FileNotFoundError) and Path(error.filename).exists()
        if is_back or folder.stat().st_ino != before:
            raise FileNotFoundError(errno.ENOENT, "Changed while being read", str(folder)) from None
        raise Damaged(f"{folder} is damaged: {error}") from None


def scratch_beside(path: Path) -> Path:
    return path.with_name(f".scratch-{path.name}-{uuid.uuid4().hex[:12]}")


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
