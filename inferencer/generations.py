"""What a refresh must search for its generation, and the generation that comes of the hits."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..shared.data.ranking import NOTHING, Ranking
from ..shared.run.directory import Run
from ..shared.run.generation import Generation
from ..shared.run.order import queries_within
from ..shared.run.policy import Task
from ..shared.run.prepared import Prepared
from ..shared.run.reviews import Reviews
from ..shared.run.schedule import Schedule
from ..shared.service.lifecycle import Service
from ..shared.storage.publish import Published
from ..shared.storage.ragged import load_array, spans
from .mine import negatives_of
from .search.top_k import Search
from .teachers.evidence import Context
from .teachers.tracking import summarise, track
from .teachers.weigh import Weigher

CANDIDATE_DEPTH = 3  # times mining.depth: how far down a passage may be and still reach the top by the next refresh


class Generations:
    def __init__(self, service: Service, data: Prepared, device: torch.device) -> None:
        self._service, self._run, self._data, self._device = service, service.run, data, device
        self._settings, self._reviews = service.run.settings(), Reviews(service.run)

    def queries_for(self, task: Task) -> np.ndarray:
        steps = Schedule.of(self._settings).steps_served_by(task.step)
        return queries_within(self._settings, steps, len(self._data.train))

    def passages_for(self, task: Task) -> np.ndarray:
        """All of them, or for a partial refresh the last one's candidates, the positives and a rotating slice. Each
        time the slice has gone round, a refresh is whole again.
        """
        corpus, share = self._data.corpus, self._settings.mining.partial
        period = max(2, round(1 / share)) if share else 1
        if not task.generation or not task.previous or (task.generation - 1) % period == 0:
            return corpus.distinct
        candidates = load_array(self._run.generation(task.previous), "candidates")
        positives = corpus.originals[self._data.train.positives.values]
        return np.unique(np.concatenate([candidates, positives, corpus.distinct[task.generation % period :: period]]))

    def make(self, task: Task, searches: list[Search], queries: np.ndarray) -> tuple[Generation, dict[str, Any]]:
        """From the searches for dev, for the training `queries` and perhaps for their positives' neighbours."""
        assert task.generation
        data, settings = self._data, self._settings
        mined, *others = (self._negatives(search, queries) for search in searches[1:])
        before = Generation.load(Published.open(self._run.generation(task.previous))) if task.previous else None
        lists = {"previous": before.ranking.rows} if before and settings.train.previous_share else {}
        lists |= {"neighbours": others[0].rows} if others else {}
        self._service.heartbeat.advance(activity="weighing")
        pools = {"weights": mined.rows} | {f"{name}_weights": rows for name, rows in lists.items()}
        weights, promoted = self._weigher(task.generation, pools, self._reviews.verdicts())
        if settings.mining.partial:
            lists["candidates"] = self._candidates(searches[1:])
        now = Generation(task.generation, task.step, mined, lists | weights, promoted)
        comparison = (before, data.train, settings.train.temperature or 1)
        return replace(now, arrays=now.arrays | track(now, *comparison)), summarise(now, *comparison)

    def _negatives(self, search: Search, queries: np.ndarray) -> Ranking:
        """With an empty list for each query that was not searched."""
        data, positives = self._data, self._data.train.positives
        ranking = negatives_of(search, data.train, queries, data.corpus, self._settings.mining.depth)
        if len(queries) == len(positives):
            return ranking
        whole = Ranking.empty(len(positives), ranking.rows.shape[1], len(positives.values))
        whole.rows[queries], whole.scores[queries] = ranking.rows, ranking.scores
        places = spans(positives.offsets[queries], positives.lengths_of(queries))
        whole.positive_scores[places] = ranking.positive_scores
        return whole

    def _candidates(self, searches: list[Search]) -> np.ndarray:
        seen = np.zeros(len(self._data.corpus) + 1, bool)  # the extra place takes the rows that are NOTHING
        for search in searches:
            seen[search.hits[:, : self._settings.mining.depth * CANDIDATE_DEPTH].astype(np.int32)] = True
        return np.flatnonzero(seen[:NOTHING])

    @cached_property
    def _weigher(self) -> Weigher:
        settings, data, run = self._settings, self._data, self._run
        donor = Run(settings.data.path or run.root)
        is_shared = donor.is_prepared and donor.read_config()[1]["data"] == run.read_config()[1]["data"]
        context = Context(data.corpus, data.train, settings.denoise, self._device, run.cache)
        context = replace(context, on_progress=lambda _: self._service.heartbeat.advance())
        context = replace(context, donor_cache=donor.cache if is_shared else None)
        return Weigher(context, run.part("evidence"), data.tokens.passages, settings.mining)
