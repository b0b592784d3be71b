"""The paths of a run, and making, locking and unmaking it. No other module knows the layout."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import tomli_w

from ..errors import Damaged, UserError
from ..settings.options import read_toml, settings_from
from ..settings.schema import Settings
from ..storage.locks import hold, is_held, refuse_if_held
from ..storage.publish import FORMAT, MANIFEST, check_format, discard, replace_file, sweep

ServiceName = Literal["trainer", "inferencer"]
Part = Literal["texts", "model", "original", "tokens", "bm25", "evidence"]
T = TypeVar("T")

SERVICES: tuple[ServiceName, ...] = get_args(ServiceName)
OPTIMIZER = "optimizer.safetensors"

logger = logging.getLogger(__name__)


class Run:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().absolute()
        self.config = self.root / "config.toml"
        self.data = self.root / "data"
        self.checkpoints = self.root / "checkpoints"
        self.negatives = self.root / "negatives"
        self.best = self.root / "best"
        self.scores = self.root / "scores"
        self.choices = self.root / "choices"
        self.work = self.root / "work"
        self.held = self.work / "checkpoint"
        self.blend = self.work / "blend"
        self.cache = self.work / "teachers"
        self.reviews = self.root / "reviews"
        self.logs = self.root / "logs"
        self.status = self.root / "status"
        self.locks = self.root / ".ance-locks"  # also marks the folder as a run's
        self._held: dict[Path, int] = {}

    def part(self, name: Part) -> Path:
        return self.data / name

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step}"

    def generation(self, number: int) -> Path:
        return self.negatives / f"gen-{number}" if number else self.part("bm25")

    def best_model(self, step: int, is_blend: bool = False) -> Path:
        return self.best / f"{'blend' if is_blend else 'step'}-{step}"

    def result(self, number: int) -> Path:
        return self.scores / f"result-{number}"

    def lock(self, name: str) -> Path:
        return self.locks / f"{name}.lock"

    def heartbeat(self, service: ServiceName, rank: int = 0) -> Path:
        return self.status / (f"{service}-rank-{rank}.json" if rank else f"{service}.json")

    def refusal(self, service: ServiceName) -> Path:
        return self.status / f"{service}-refusal.txt"

    def log(self, name: ServiceName | Literal["steps", "details"]) -> Path:
        return self.logs / f"{name}.jsonl"

    @property
    def is_prepared(self) -> bool:
        """Many a project has a `config.toml` and a `data/`, so those alone say nothing."""
        parts = (self.part(name) / MANIFEST for name in ("tokens", "bm25", "evidence"))
        return os.path.isfile(self.config) and any(map(os.path.isfile, parts))

    @property
    def is_begun(self) -> bool:
        return self.locks.is_dir() or self.is_prepared or any(self._old_lock(name).exists() for name in SERVICES)

    def is_running(self, service: ServiceName) -> bool:
        return is_held(self.lock(service)) or is_held(self._old_lock(service))

    def create(self) -> None:
        """Make the folder, unless it holds something that is not a run or cannot be written."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            names = {name for name in os.listdir(self.root) if not name.startswith(".") and name != "lost+found"}
            if names and (not self.is_begun or (self.config.name in names and not self.is_prepared)):
                raise UserError(f"{self.root} holds files that are not a run. Choose a new or empty folder.")
            for folder in (self.locks, self.status, self.logs, self.checkpoints):
                folder.mkdir(exist_ok=True)
                if not os.access(folder, os.W_OK) or not os.access(self.root, os.W_OK):
                    raise OSError(errno.EACCES, "it is read-only")
        except OSError as error:
            raise UserError(f"Cannot write to {self.root}: {error.strerror}. Change that, or work on a copy.") from None

    @contextlib.contextmanager
    def made_or_removed(self) -> Iterator[None]:
        """Create the run. If the block fails before it is prepared, leave nothing of it behind."""
        made = [folder for folder in (self.root, *self.root.parents) if not os.path.exists(folder)]
        self.create()
        try:
            yield
        except Exception:
            if not self.is_prepared and not any(map(self.is_running, SERVICES)):
                self.remove_parts()
                for name in SERVICES:
                    for path in (self.lock(name), self.heartbeat(name), self.refusal(name), self.log(name)):
                        path.unlink(missing_ok=True)
                    for path in self.status.glob(f"{name}-rank-*.json"):
                        path.unlink()
                sweep(self.status)
                for folder in (self.status, self.logs, self.checkpoints, self.locks, *made):
                    with contextlib.suppress(OSError):  # it holds something of someone else's
                        folder.rmdir()
            raise

    def remove_parts(self) -> None:
        sweep(self.data)
        for part in map(self.part, get_args(Part)):
            if (part / MANIFEST).exists():
                discard(part)
        with contextlib.suppress(OSError):
            self.data.rmdir()

    def leave_refusal(self, service: ServiceName, reason: str) -> None:
        with contextlib.suppress(OSError, UserError):
            replace_file(self.refusal(service), reason, durable=False)

    def refuse_if_running(self, service: ServiceName) -> None:
        refuse_if_held(self._old_lock(service))
        refuse_if_held(self.lock(service))

    @contextlib.contextmanager
    def locked(self, service: ServiceName) -> Iterator[None]:
        self.refuse_if_running(service)
        with hold(self.lock(service)) as self._held[self.lock(service)]:
            try:
                yield
            finally:
                del self._held[self.lock(service)]

    def read_config(self) -> tuple[Settings, dict[str, Any]]:
        """The resolved settings; and the format, data and model that the run was made with."""
        options = read_toml(self.config) if self.is_prepared else {}
        origin = {key.removeprefix("run."): options.pop(key) for key in list(options) if key.startswith("run.")}
        if not origin.keys() >= {"format", "data", "model"}:
            raise UserError(f"{self.root} is not a prepared run. Check the path, or let `ance run` prepare it.")
        check_format(origin["format"], self.config)
        return settings_from(options), origin

    def settings(self) -> Settings:
        return self.read_config()[0]

    def write_config(self, settings: Settings, origin: dict[str, Any]) -> None:
        tree = settings.model_dump(exclude_none=True) | {"run": {"format": FORMAT} | origin}
        replace_file(self.config, tomli_w.dumps(tree))

    def patiently(self, action: Callable[[], T]) -> T:
        """Do something again if its files vanished under it: their owner pruned them, or the mount dropped out."""
        for _ in range(20):
            try:
                self._wait_until_present()
                return action()
            except (OSError, UserError) as error:
                cause = error if isinstance(error, OSError | Damaged) else error.__context__
                is_gone = isinstance(cause, FileNotFoundError) or getattr(cause, "errno", None) == errno.ESTALE
                if not is_gone and self.is_prepared:
                    raise
                time.sleep(0.02)
        self._wait_until_present()
        return action()

    def _wait_until_present(self) -> None:
        if not self.is_prepared:
            logger.warning("%s has vanished. Waiting for it to come back.", self.root)
            while not self.is_prepared:
                time.sleep(0.2)
        for lock, inode in list(self._held.items()):
            try:
                if lock.stat().st_ino != inode:
                    raise FileExistsError
            except OSError:
                raise UserError(f"{self.root} was replaced, or its lock removed. Start the command again.") from None

    def _old_lock(self, service: ServiceName) -> Path:
        """Where a service of format 1, which may still be running, has it."""
        return self.status / f"{service}.lock"
