"""`work/`: the checkpoint being mined, held by hard links against pruning, and the hits of its finished shards."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..shared.data.ragged import load_array, save_array
from ..shared.errors import Damaged
from ..shared.run.directory import Run
from ..shared.run.publish import MANIFEST, Published, discard, explaining_full_disk, publish, sweep
from .retrieve import Search


class Work:
    def __init__(self, run: Run) -> None:
        self._root = run.work
        self._checkpoint = run.work / "checkpoint"

    def held(self) -> Published | None:
        try:
            return Published.open(self._checkpoint)
        except (Damaged, FileNotFoundError):
            return None

    def hold(self, checkpoint: Published) -> Published:
        """FileNotFoundError means that the trainer pruned it first."""
        self.clear()
        self._root.mkdir(exist_ok=True)
        self._checkpoint.mkdir()
        with explaining_full_disk(self._checkpoint, checkpoint.size):
            checkpoint.copy_to(self._checkpoint, link=True)
            shutil.copy(checkpoint.path / MANIFEST, self._checkpoint)
        return Published.open(self._checkpoint)

    def clear(self) -> None:
        sweep(self._root)
        for folder in [*self._root.glob("shards-*"), *self._root.glob(self._checkpoint.name)]:
            discard(folder)

    def finished(self, key: str) -> list[Published]:
        """The saved hits of one pass over the corpus, covering no shard twice."""
        saved = []
        for path in self._root.glob(f"shards-{key}-*"):
            with contextlib.suppress(Damaged):
                saved.append(Published.open(path).verify())
        chosen, covered = [], set()
        for found in sorted(saved, key=lambda found: (-len(found.meta["shards"]), found.path)):
            if covered.isdisjoint(found.meta["shards"]):
                chosen.append(found)
                covered.update(found.meta["shards"])
        return chosen

    def save(self, key: str, shards: list[int], searches: Sequence[Search]) -> Path:
        path = self._root / f"shards-{key}-{shards[-1]}"
        with publish(path, {"shards": shards}, sum(search.hits.nbytes for search in searches)) as folder:
            for number, search in enumerate(searches):
                save_array(folder, f"hits-{number}", search.hits)
                save_array(folder, f"positives-{number}", search.positive_scores)
        return path


def take_in(saved: Path, searches: Sequence[Search]) -> None:
    for number, search in enumerate(searches):
        search.merge(load_array(saved, f"hits-{number}"), load_array(saved, f"positives-{number}"))
