"""What a refresh must search for its generation, and the generation that comes of the hits."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from safetensors import safe_open

from ..shared.data.answers import contains_answer, has_answers, search_depth
from ..shared.data.ranking import NOTHING, Ranking
from ..shared.devices.ranks import Ranks
from ..shared.run.directory import OPTIMIZER, Run
from ..shared.run.generation import Generation
from ..shared.run.models import as_recorded
from ..shared.run.order import SEEN, queries_left, queries_within, turns_from
from ..shared.run.policy import Task
from ..shared.run.prepared import Prepared
from ..shared.run.reviews import Reviews
from ..shared.run.schedule import Schedule
from ..shared.service.lifecycle import Service
from ..shared.storage.publish import Published
from ..shared.storage.ragged import load_array
from .search.top_k import Search
from .teachers.evidence import Context
from .teachers.tracking import summarise, track
from .teachers.weigh import Weigher

CANDIDATE_DEPTH = 3  # times mining.depth: how far down a passage may be and still reach the top by the next refresh
_QUERIES_TO_SAVE_ON = 20_000


class Generations:
    """All ranks call these together, and share the work."""

    def __init__(self, service: Service, data: Prepared, ranks: Ranks) -> None:
        self._service, self._run, self._data, self._ranks = service, service.run, data, ranks
        self._settings, self._reviews = service.run.settings(), Reviews(service.run)

    def queries_for(self, task: Task) -> np.ndarray:
        """Unless told which, it leaves queries out only where they are many and have lists to keep."""
        settings, count = self._run.settings(), len(self._data.train)  # afresh, since a run may be extended
        is_worth_it = not settings.mining.queries and task.previous and count >= _QUERIES_TO_SAVE_ON
        if not task.generation or not (is_worth_it or settings.mining.queries == "next"):
            return np.arange(count * bool(task.generation))
        steps = Schedule.of(settings).steps_served_by(task.step)
        if is_worth_it:
            steps = range(steps.start, min(steps.stop, settings.train.steps or 0))
        if settings.train.is_grouped and steps:
            with safe_open(self._run.held / OPTIMIZER, "np") as state:
                queries = queries_left(settings, task.step, steps.stop, state.get_tensor(SEEN))
        else:
            queries = queries_within(settings, steps, count)
        return self._ranks.from_leader(queries if len(queries) else np.arange(count))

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

    def make(self, task: Task, searches: list[Search], queries: np.ndarray) -> tuple[Generation, dict[str, Any]] | None:
        """From the leader's searches: for dev, for the training `queries`, and perhaps for their neighbours."""
        assert task.generation
        data, settings, is_leader = self._data, self._settings, self._service.is_leader
        self._service.heartbeat.advance(activity="weighing")
        for_training = searches[1:] if is_leader else [None] * (1 + bool(settings.train.neighbour_share))
        mined, *others = [self._negatives(search, queries) for search in for_training]
        before = Generation.load(Published.open(self._run.generation(task.previous))) if task.previous else None
        has_previous = is_leader and settings.train.previous_share
        lists = {"previous": before.ranking.rows.copy()} if before and has_previous else {}
        lists |= {"neighbours": others[0].rows} if others else {}
        pools = {"weights": mined.rows} | {f"{name}_weights": rows for name, rows in lists.items()}
        turns = turns_from(settings, task.step, len(data.train))
        weights, promoted = self._weigher(task.generation, pools, self._reviews.verdicts(), turns)
        if not is_leader:
            return None
        if settings.mining.partial:
            lists["candidates"] = self._candidates(searches[1:])
        now = Generation(task.generation, task.step, mined, lists | weights, promoted)
        comparison = (before, data.train, settings.train.temperature or 1)
        now, summary = replace(now, arrays=now.arrays | track(now, *comparison)), summarise(now, *comparison)
        if before and not settings.mining.queries:
            now.take_over(before, np.setdiff1d(np.arange(len(data.train)), queries), data.train.positives)
        return now, summary

    def _negatives(self, search: Search | None, queries: np.ndarray) -> Ranking:
        """With an empty list for each query that was not searched. Other ranks than the leader get no lists."""
        data, depth, positives = self._data, self._settings.mining.depth, self._data.train.positives
        ranking = search.ranking(data.corpus, search_depth(data.train, depth)) if search else Ranking.empty(0, 1, 0)

        def find(part: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            return contains_answer(data.train, part[0], data.corpus, part[1], depth, self._service.heartbeat.advance)

        if has_answers(data.train):
            parts = zip(*(np.array_split(own, self._ranks.size) for own in (queries, ranking.rows)), strict=True)
            if found := self._ranks.spread(find, list(parts)):
                ranking = ranking.without(np.concatenate(found), depth)
        return ranking.first(depth).among_all(queries, positives) if search else ranking

    def _candidates(self, searches: list[Search]) -> np.ndarray:
        seen = np.zeros(len(self._data.corpus) + 1, bool)  # the extra place takes the rows that are NOTHING
        for search in searches:
            seen[search.hits[:, : self._settings.mining.depth * CANDIDATE_DEPTH].astype(np.int32)] = True
        return np.flatnonzero(seen[:NOTHING])

    @cached_property
    def _weigher(self) -> Weigher:
        settings, data, run = as_recorded(self._run, self._settings), self._data, self._run
        donor = Run(settings.data.path or run.root)
        is_shared = donor.is_prepared and donor.read_config()[1]["data"] == run.read_config()[1]["data"]
        context = Context(data.corpus, data.train, settings.denoise, self._ranks, run.cache)
        context = replace(context, on_progress=lambda _: self._service.heartbeat.advance())
        context = replace(context, donor_cache=donor.cache if is_shared else None)
        return Weigher(context, run.part("evidence"), data.tokens.passages, settings.mining)
