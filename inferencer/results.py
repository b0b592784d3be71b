"""The inferencer's side of `negatives/`, `best/` and `scores/`: publishing and pruning."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..shared.run import policy
from ..shared.run.directory import Run
from ..shared.run.generation import Generation
from ..shared.run.history import DETAILS, HITS, History, meta_of
from ..shared.run.models import without_optimizer
from ..shared.run.policy import Task
from ..shared.run.state import Kept, Mined, Result, RunState
from ..shared.storage.publish import Published, discard, publish, set_aside
from ..shared.storage.ragged import save_array
from .work import Work


@dataclass(frozen=True)
class Outcome:
    result: Result
    details: dict[str, Any]  # for the report and for export
    generation: Generation | None = None
    hits: np.ndarray | None = None  # the first for each dev query, for choosing a blend


class Results:
    def __init__(self, run: Run) -> None:
        self._run, self._history = run, History(run)

    def publish(self, task: Task, outcome: Outcome) -> None:
        """The result comes last: until it stands the task is still due, and doing it again changes nothing."""
        state, result = self._history.state(), outcome.result
        earlier = state.all_results.get(task.digest)
        score = (earlier.then(result) if earlier else result).score
        if score and task.model in ("checkpoint", "start", "blend"):
            self._keep_if_worth_it(task, Kept(task.step, task.digest, score), state)
        if outcome.generation and task.step not in state.generations:
            meta, size = meta_of(Mined(outcome.generation.number, task.step, task.digest)), outcome.generation.num_bytes
            with publish(self._run.generation(outcome.generation.number), meta, size) as folder:
                outcome.generation.save(folder)
        self._publish_result(self._history.num_results() + 1, meta_of(result), outcome.details, outcome.hits)

    def tidy(self) -> RunState:
        """Take what is damaged or void out of use, and prune what nothing needs. Returns the state that is left."""
        history, run = self._history, self._run
        for folders in (history.negatives, history.best, history.blends, history.scores):
            folders.set_damaged_aside()
        for number, (meta, details) in history.unpublished_results().items():
            self._publish_result(number, meta, details)
        state = history.state()
        for path in map(run.generation, void := policy.void_generations(state)):
            set_aside(path, f"{path} was mined from a checkpoint that has been rolled back")
        unwanted = [run.generation(number) for number in policy.generations_to_prune(state)]
        unwanted += [run.best_model(own.source_step, bool(own.score.blend)) for own in policy.models_to_prune(state)]
        for path in unwanted:
            discard(path)
        return history.state() if void or unwanted else state

    def _keep_if_worth_it(self, task: Task, model: Kept, state: RunState) -> None:
        if policy.is_worth_keeping(state, model):
            weights = without_optimizer(Published.open(Work(self._run).model_for(task)))
            with publish(
                self._run.best_model(task.step, task.model == "blend"), meta_of(model), weights.size
            ) as folder:
                weights.copy_to(folder)  # not links: damage to a checkpoint must not reach the best model

    def _publish_result(
        self, number: int, meta: dict[str, Any], details: dict[str, Any], hits: np.ndarray | None = None
    ) -> None:
        with publish(self._run.result(number), meta) as folder:
            (folder / DETAILS).write_text(json.dumps(details))
            if hits is not None:
                save_array(folder, HITS, hits)
