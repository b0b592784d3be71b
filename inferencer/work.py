"""`work/`: the checkpoint being mined, held by hard links against pruning, and the hits of its finished shards."""

import contextlib
import shutil
from pathlib import Path

from ..shared.errors import Damaged
from ..shared.run.directory import Run
from ..shared.run.history import History
from ..shared.run.policy import Task
from ..shared.run.prepared import open_part
from ..shared.storage.publish import MANIFEST, Published, discard, explaining_write_errors, sweep


class Work:
    def __init__(self, run: Run) -> None:
        self._run, self._history = run, History(run)

    def model_for(self, task: Task) -> Path:
        run = self._run
        places = {"checkpoint": run.held, "best": run.best_model(task.step), "start": run.part("model")}
        return (places | {"original": run.part("original"), "blend": run.blend})[task.model]

    def take_up(self, task: Task) -> bool:
        """Check what a task will read, and hold its checkpoint. FileNotFoundError means that that was pruned first."""
        history = self._history
        if task.previous and not history.negatives.check(Published.open(self._run.generation(task.previous))):
            return False
        if task.model == "checkpoint":
            return self._hold(task)
        if task.model == "blend":
            open_part(self._run.part("model"))
        if task.model in ("best", "blend"):
            return history.best.check(Published.open(self._run.best_model(task.step)))
        return bool(open_part(self.model_for(task)))

    def clear(self, shards: str = "*") -> None:
        sweep(self._run.work)
        for pattern in (f"shards-{shards}", self._run.held.name, self._run.blend.name):
            for folder in list(self._run.work.glob(pattern)):
                discard(folder)

    def _hold(self, task: Task) -> bool:
        if held := self._history.held():
            with contextlib.suppress(Damaged):
                if held.digest == task.digest:
                    return bool(held.verify())
        self.clear(shards="checkpoint-*")  # the baseline's stay, for when there is time again
        checkpoint = (
            Published.open(self._run.checkpoint(task.step)) if self._run.checkpoint(task.step).exists() else None
        )
        if not checkpoint or checkpoint.digest != task.digest or not self._history.checkpoints.check(checkpoint):
            return False
        self._run.held.mkdir(parents=True)
        with explaining_write_errors(self._run.held, checkpoint.size):
            checkpoint.copy_to(self._run.held, link=True)
            shutil.copy(checkpoint.path / MANIFEST, self._run.held)
        return True
