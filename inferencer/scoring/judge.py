"""A model's dev score as it would be served: in float32, at its own length, or at training's if that is better."""

from dataclasses import asdict, replace
from functools import partial

import numpy as np

from ...shared.metrics.distribution import Distribution
from ...shared.metrics.measures import Scored
from ...shared.model.encoder import Encoder
from ...shared.model.saved.loading import load_encoder
from ...shared.model.saved.saving import load_weights
from ...shared.run.policy import Task
from ...shared.run.state import Blend
from ...shared.settings.schema import ModelSettings
from ...shared.storage.ragged import Ragged
from ..results import Outcome
from ..search.index import plain_index
from ..search.precision import Precision, Sample, approximation
from ..search.top_k import Search
from ..workbench import Workbench
from .blend import NUM_CANDIDATES, blend_for
from .evaluate import as_served, evaluation_search, noise_of


class Judge:
    """Only the leader gets an outcome."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._shortcuts: dict[str, Precision | None] = {}  # for each model, whose pass may be taken up again

    def __call__(self, task: Task, blend: Blend | None = None) -> Outcome | None:
        bench, folder = self._bench, self._bench.work.model_for(task)
        data, is_own_length = bench.data, task.model == "original" or bench.is_cut
        whole = cut = search = None
        if is_own_length:
            encoder = load_encoder(ModelSettings(name=str(folder)), bench.ranks.device)
            whole, _ = self._on_dev(task, encoder, data.dev.texts, data.corpus.texts)
        if task.step or not is_own_length:
            load_weights(bench.encoder, folder)
            cut, search = self._on_dev(task, bench.encoder, data.tokens.dev, data.tokens.passages)
        if not bench.service.is_leader:
            return None
        score, pool = as_served(whole, cut, bench.settings)
        noise = noise_of(data.dev, bench.settings.mining.metric)
        result = bench.result(task, replace(score, blend=blend, noise=noise), len(data.corpus.distinct))
        hits = search.hits[:, :NUM_CANDIDATES].astype(np.int32) if search and task.step else None
        return Outcome(result, {"distribution": asdict(Distribution.of(pool))}, hits=hits)

    def blend(self, task: Task) -> Outcome | None:
        """The leader chooses alone. Only a blend that promises a gain costs a pass over the corpus."""
        bench, run, is_leader = self._bench, self._bench.service.run, self._bench.service.is_leader
        load_weights(bench.encoder, run.best_model(task.step))
        precision = bench.fallback.at(task.step)

        def choose(precision: Precision) -> Blend | None:
            return blend_for(task, run, bench.data, bench.encoder, partial(bench.encoding, precision))

        try:
            chosen = choose(precision) if is_leader else None
        except FloatingPointError:  # half precision has overflowed
            chosen = choose(Precision.plain(bench.encoder.device))
        if blend := bench.ranks.from_leader(chosen):
            return self(task, blend)
        return Outcome(bench.result(task, None, 0), {}) if is_leader else None

    def _on_dev(
        self, task: Task, encoder: Encoder, queries: Ragged, passages: Ragged
    ) -> tuple[Scored | None, Search | None]:
        bench, data = self._bench, self._bench.data
        sample = Sample.of_texts(encoder, data.dev, data.corpus) if bench.may_settle(task.step) else None
        if task.digest not in self._shortcuts:
            found = sample and bench.service.is_leader and approximation(encoder, sample, plain_index(encoder.device))
            self._shortcuts[task.digest] = bench.ranks.from_leader(found or None)
        precision = self._shortcuts[task.digest] or Precision.plain(encoder.device)
        encoding = bench.encoding(precision, encoder, sample)

        def make_searches() -> list[Search]:
            return [evaluation_search(encoding(queries, "query"), data.dev, data.corpus)]

        try:
            searches = bench.scan(task, precision, encoding, passages, data.corpus.distinct, make_searches)
        except FloatingPointError:
            if not precision.is_approximate:
                raise
            self._shortcuts[task.digest] = None
            return self._on_dev(task, encoder, queries, passages)
        if not searches:
            return None, None
        if precision.is_approximate:
            return bench.settled(searches[0], bench.exact_scores(encoder, queries, passages), task.step), searches[0]
        return bench.scored(searches[0]), searches[0]
