"""One task: load a model, search the corpus for the dev and training queries, and make a generation of it."""

import time
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from ..shared.data.answers import search_depth
from ..shared.devices.ranks import Ranks
from ..shared.errors import Diverged
from ..shared.metrics.distribution import Distribution
from ..shared.metrics.measures import Pool
from ..shared.model.encoding import Encoding
from ..shared.model.saved.saving import load_weights
from ..shared.run.policy import Task
from ..shared.run.state import Score
from ..shared.service.lending import Lending
from ..shared.service.lifecycle import Service
from .generations import CANDIDATE_DEPTH, Generations
from .results import Outcome
from .scoring.evaluate import evaluation_search
from .scoring.judge import Judge
from .search.precision import MIN_OVERLAP, Precision, mined_overlap
from .search.shards import Interrupted
from .search.top_k import Search
from .workbench import Workbench


class Refresher:
    def __init__(self, service: Service, ranks: Ranks, lending: Lending) -> None:
        self._bench = bench = Workbench(service, ranks, lending)
        self._judge, self._generations = Judge(bench), Generations(service, bench.data, ranks)

    def __call__(self, task: Task) -> Outcome | None:
        """Only the leader gets the outcome, and none comes of a task that gives way to mining."""
        self._bench.began = time.time()
        try:
            if task.model == "blend":
                return self._judge.blend(task)
            return self._judge(task) if task.is_exact else self._refresh(task)
        except Interrupted:
            return None
        except FloatingPointError as error:
            raise Diverged(f"at step {task.step} {error}") from None

    def _refresh(self, task: Task) -> Outcome | None:
        """In the fastest arithmetic that holds, at the length that training uses."""
        bench = self._bench
        load_weights(bench.encoder, bench.work.model_for(task))
        queries, rows = self._generations.queries_for(task), self._generations.passages_for(task)
        while (found := self._try(bench.fallback.at(task.step), task, queries, rows)) is None:
            pass
        precision, searches = found
        generation, details = (task.generation and self._generations.make(task, searches, queries)) or (None, {})
        if not bench.service.is_leader:
            return None
        score = None
        # Among a part that holds all its positives, dev would look too good.
        if len(rows) == len(bench.data.corpus.distinct):
            score, pool = self._score(task, searches[0], precision)
            details["distribution"] = asdict(Distribution.of(pool))
        more = {"arithmetic": precision.arithmetic, "overlap": precision.overlap, "hardness": details.get("hardness")}
        return Outcome(bench.result(task, score, len(rows), **more), details, generation)

    def _try(
        self, precision: Precision, task: Task, queries: np.ndarray, rows: np.ndarray
    ) -> tuple[Precision, list[Search]] | None:
        """None if the arithmetic has had to be given up."""
        bench, tokens, is_rounded = self._bench, self._bench.data.tokens, precision.arithmetic != "fp32"
        encoding = bench.encoding(precision)
        try:
            make_searches = partial(self._searches, task, encoding, queries)
            searches = bench.scan(task, precision, encoding, tokens.passages, rows, make_searches, queries)
        except FloatingPointError:
            if not is_rounded:
                raise
            return bench.fallback.give_up(precision, task.step, "overflows", is_too_coarse=False)
        bench.token_budget, found = encoding.token_budget, 1.0
        if is_rounded and searches:
            exact = bench.exact_scores(bench.encoder, tokens.dev, tokens.passages)
            found = mined_overlap(searches[0].distinct_ranking(), exact, len(rows))
        if (found := bench.ranks.from_leader(found)) < MIN_OVERLAP:
            reason = f"finds only {found:.0%} of float32's negatives"
            return bench.fallback.give_up(precision, task.step, reason, is_too_coarse=True)
        return replace(precision, overlap=found), searches

    def _searches(self, task: Task, encoding: Encoding, queries: np.ndarray) -> list[Search]:
        """For dev, for the training `queries`, and perhaps for their positives' neighbours."""
        data, settings = self._bench.data, self._bench.settings
        mining, asking = settings.mining, [encoding(data.tokens.train, "query", queries)] if task.generation else []
        if task.generation and settings.train.neighbour_share:
            positives = data.train.positives.values[data.train.positives.offsets[queries]]
            asking.append(encoding.encoder.scorer.as_queries(encoding(data.tokens.passages, "passage", positives)))
        depth = max(search_depth(data.train, mining.depth), mining.depth * CANDIDATE_DEPTH * bool(mining.partial))
        return [
            evaluation_search(encoding(data.tokens.dev, "query"), data.dev, data.corpus),
            *(Search.of_split(vectors, data.train, data.corpus, depth, True, queries) for vectors in asking),
        ]

    def _score(self, task: Task, dev: Search, precision: Precision) -> tuple[Score, Pool]:
        """Step 0's is made exact at once where it can be, which saves a pass of its own."""
        bench, tokens = self._bench, self._bench.data.tokens
        is_rounded = precision.is_approximate and precision.index != "faiss-candidates"
        if settles := is_rounded and not task.step and not bench.is_cut and bench.may_settle(0):
            metrics, pool = bench.settled(dev, bench.exact_scores(bench.encoder, tokens.dev, tokens.passages), 0)
        else:
            metrics, pool = bench.scored(dev)
        is_approximate = (precision.is_approximate or bench.is_cut) and not settles
        return Score(metrics, is_approximate, standing=metrics[bench.settings.mining.metric]), pool
