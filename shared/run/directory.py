"""The paths of a run, and what stands at them. No other module knows the layout."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import tomli_w

from ..errors import Damaged, UserError
from ..options import read_toml, settings_from
from ..settings import Settings
from .publish import FORMAT, MANIFEST, Published, check_format, replace_file

ServiceName = Literal["trainer", "inferencer"]
SERVICES: tuple[ServiceName, ...] = ("trainer", "inferencer")
OPTIMIZER = "optimizer.safetensors"
T = TypeVar("T")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """The numbered folders of one kind, in rising order. Those with an unreadable manifest stand apart."""

    whole: dict[int, Published]
    damaged: dict[Path, Damaged]


class Run:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().absolute()
        self.config = self.root / "config.toml"
        self.data = self.root / "data"
        self.checkpoints = self.root / "checkpoints"
        self.negatives = self.root / "negatives"
        self.best = self.root / "best"
        self.work = self.root / "work"
        self.cache = self.work / "teachers"
        self.reviews = self.root / "reviews"
        self.logs = self.root / "logs"
        self.status = self.root / "status"
        self._manifests: dict[Path, dict[tuple[str, int, int], Published]] = {}

    def part(self, name: Literal["texts", "model", "tokens", "bm25", "evidence"]) -> Path:
        return self.data / name

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step}"

    def generation(self, number: int) -> Path:
        return self.negatives / f"gen-{number}" if number else self.part("bm25")

    def best_model(self, step: int) -> Path:
        return self.best / f"step-{step}"

    def lock(self, service: ServiceName) -> Path:
        return self.status / f"{service}.lock"

    def heartbeat(self, service: ServiceName) -> Path:
        return self.status / f"{service}.json"

    def choices(self, service: ServiceName) -> Path:
        return self.status / f"{service}-choices.json"

    def log(self, name: ServiceName | Literal["steps", "details"]) -> Path:
        return self.logs / f"{name}.jsonl"

    @property
    def is_prepared(self) -> bool:
        return self.config.is_file() and self.data.is_dir()

    def create(self) -> None:
        """Make the folder, unless it holds something that is not a run."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            names = {name for name in os.listdir(self.root) if not name.startswith(".") and name != "lost+found"}
            if names and self.status.name not in names and not self.is_prepared:
                raise UserError(f"{self.root} holds files that are not a run. Choose a new or empty folder.")
            for folder in (self.status, self.logs, self.checkpoints):
                folder.mkdir(exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot write to {self.root}: {error.strerror}. Choose another folder.") from None

    def read_config(self) -> tuple[Settings, dict[str, Any]]:
        """The resolved settings, and the fingerprints of the data and the model that the run was made from."""
        if not self.is_prepared:
            raise UserError(f"{self.root} is not a prepared run. Check the path, or let `ance run` prepare it.")
        options = read_toml(self.config)
        origin = {key.removeprefix("run."): options.pop(key) for key in list(options) if key.startswith("run.")}
        check_format(origin.pop("format", FORMAT), self.config)
        return settings_from(options), origin

    def settings(self) -> Settings:
        return self.read_config()[0]

    def write_config(self, settings: Settings, origin: dict[str, Any]) -> None:
        tree = settings.model_dump(exclude_none=True) | {"run": {"format": FORMAT, **origin}}
        replace_file(self.config, tomli_w.dumps(tree))

    def listing(self, folder: Path) -> Listing:
        """List `checkpoints`, `negatives` or `best`, reading only the manifests that are new."""
        return self.patiently(lambda: self._list(folder))

    def patiently(self, action: Callable[[], T]) -> T:
        """Do something again if its files vanished under it: their owner pruned them, or the mount dropped out."""
        for _ in range(20):
            self._wait_until_present()
            try:
                return action()
            except (OSError, UserError) as error:
                cause = error if isinstance(error, OSError) else error.__context__
                is_gone = isinstance(cause, FileNotFoundError) or getattr(cause, "errno", None) == errno.ESTALE
                if not is_gone and self.is_prepared:
                    raise
                time.sleep(0.02)
        return action()

    def _wait_until_present(self) -> None:
        if not self.is_prepared:
            logger.warning("%s has vanished. Waiting for it to come back.", self.root)
            while not self.is_prepared:
                time.sleep(0.2)

    def _list(self, folder: Path) -> Listing:
        known, seen = self._manifests.get(folder, {}), {}
        whole, damaged = {}, {}
        for name in os.listdir(folder) if folder.name in os.listdir(self.root) else ():
            if match := re.fullmatch(r"(?:step|gen)-(\d+)", name):
                path = folder / name
                try:
                    stat = (path / MANIFEST if (path / MANIFEST).exists() else path).stat()
                    key = (name, stat.st_ino, stat.st_mtime_ns)
                    whole[int(match[1])] = seen[key] = known.get(key) or Published.open(path)
                except Damaged as error:
                    damaged[path] = error
        self.config.stat()  # an empty listing counts only if the run is still there
        self._manifests[folder] = seen
        return Listing(dict(sorted(whole.items())), damaged)


def without_optimizer(checkpoint: Published) -> Published:
    """The part of a checkpoint that is a sentence-transformers model."""
    return replace(checkpoint, files={name: entry for name, entry in checkpoint.files.items() if name != OPTIMIZER})
