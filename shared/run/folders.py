"""The numbered folders of one kind: listing them, and the one way that damage to them is dealt with.

Whoever finds a folder damaged flags it, with an empty file in `status/`. Only its owner sets it aside.
"""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import Damaged
from ..storage.publish import MANIFEST, Published, set_aside, sweep
from .directory import Run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    readable: dict[int, Published]  # in rising order
    damaged: dict[int, Path]  # flagged, or with a manifest that cannot be read


class Folders:
    def __init__(self, run: Run, parent: Path, kind: str) -> None:
        self._run, self._parent, self._kind = run, parent, kind
        self._known: dict[tuple[str, int, int], Published] = {}

    def list(self) -> Listing:
        """Reads only the manifests that are new."""
        return self._run.patiently(self._list)

    def check(self, folder: Published) -> bool:
        """Whether it is whole. FileNotFoundError means that it has gone: list again."""
        try:
            return bool(folder.verify())
        except Damaged as error:
            logger.warning("%s. It is passed over.", error.finding)
            self._run.status.mkdir(exist_ok=True)
            self._flag(folder.path, _stat(folder.path)).touch()
            return False

    def set_damaged_aside(self) -> None:
        """For the owner. A flag may have come of a passing fault, so it looks for itself."""
        sweep(self._parent)
        flags = self._flags()
        for path in self.list().damaged.values():
            try:
                Published.open(path).verify()
            except Damaged as error:
                set_aside(path, error.finding)
        for flag in flags:
            flag.unlink(missing_ok=True)

    def _list(self) -> Listing:
        seen, readable, damaged, flags = {}, {}, {}, self._flags()
        for name in os.listdir(self._parent) if self._parent.name in os.listdir(self._run.root) else ():
            if match := re.fullmatch(rf"{self._kind}-(\d+)", name):
                path, number = self._parent / name, int(match[1])
                stat = _stat(path)
                key = (name, stat.st_ino, stat.st_mtime_ns)
                try:
                    readable[number] = seen[key] = self._known.get(key) or Published.open(path)
                except Damaged:
                    damaged[number] = path
                if flags and self._flag(path, stat) in flags:
                    damaged[number] = path
        self._run.config.stat()  # an empty listing counts only if the run is still there
        self._known = seen
        return Listing(dict(sorted(readable.items())), damaged)

    def _flags(self) -> set[Path]:
        return set(self._run.status.glob(f"damaged-{self._parent.name}-{self._kind}-*"))

    def _flag(self, path: Path, stat: os.stat_result) -> Path:
        """By its time too: a folder that is made again has the same name, and may have the same digest."""
        return self._run.status / f"damaged-{self._parent.name}-{path.name}-{stat.st_mtime_ns}"


def _stat(folder: Path) -> os.stat_result:
    try:
        return (folder / MANIFEST).stat()
    except FileNotFoundError:
        return folder.stat()
