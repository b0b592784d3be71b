"""What every task of one rank works with: the data, a model to load weights into, and a way through the corpus."""

import time
from dataclasses import asdict
from typing import Any

from ..shared.data.ranking import Ranking
from ..shared.devices.device import describe
from ..shared.devices.ranks import Ranks
from ..shared.metrics.measures import Scored, score_ranking
from ..shared.model.encoder import Encoder
from ..shared.model.encoding import Encoding
from ..shared.run.policy import Task
from ..shared.run.prepared import Prepared
from ..shared.run.state import Result, Score
from ..shared.service.choices import Choices
from ..shared.service.cores import Cores
from ..shared.service.lifecycle import Service
from ..shared.storage.ragged import Ragged
from .scoring.rescore import SETTLED_METRICS, settle_top
from .search.precision import MIN_PASSAGES_TO_APPROXIMATE, Precision, Sample, choose_precision
from .search.shards import ShardedScan
from .search.top_k import Search
from .work import Work


class Workbench:
    def __init__(self, service: Service, ranks: Ranks, cores: Cores) -> None:
        self.service, self.ranks, self.settings = service, ranks, service.run.settings()
        self.data = Prepared.open(service.run, verify=service.is_leader)
        self.work, self.scan = Work(service.run), ShardedScan(service, ranks, cores, self.settings.mining.shard_size)
        self.encoder, self.sample = self.data.encoder(ranks.device), Sample.of(self.data)
        self.is_cut = self.data.is_cut()
        self.token_budget = self.settings.mining.token_budget
        self.began = time.time()  # the present task
        self._precision: Precision | None = None
        self._precision_key = f"{self.settings.mining.precision} back end on {describe(ranks.device)}"

    @property
    def may_settle(self) -> bool:
        """Whether the starting model's score may come from an approximate search, with its top ten made exact."""
        mining, is_large = self.settings.mining, len(self.data.corpus) >= MIN_PASSAGES_TO_APPROXIMATE
        return is_large and mining.precision != "exact" and mining.metric in SETTLED_METRICS

    def encoding(self, precision: Precision, encoder: Encoder | None = None, sample: Sample | None = None) -> Encoding:
        return self.scan.watch(precision.encoding(encoder or self.encoder, sample or self.sample, self.token_budget))

    def scored(self, dev: Search) -> Scored:
        return self._scored(dev.distinct_ranking())

    def settled(self, dev: Search, encoder: Encoder, queries: Ragged, passages: Ragged) -> Scored:
        data, exact = self.data, self.encoding(Precision.plain(encoder.device), encoder)
        judged = data.dev.positives.beside(data.dev.verified)  # grades below data.min_grade count towards nDCG
        originals = data.corpus.as_originals(judged)
        return self._scored(settle_top(dev.distinct_ranking(), originals, exact, queries, passages))

    def result(self, task: Task, score: Score | None, num_passages: int, **more: Any) -> Result:
        times = round(self.began, 3), round(time.time() - self.began, 3)
        return Result(task.step, task.digest, score, task.generation, *times, num_passages, **more)

    def mining_precision(self) -> Precision:
        """Chosen with the first model that needs it. In a reproducible run that choice stands across restarts."""
        if self._precision is None:
            self._precision = self.ranks.from_leader(self._choose_precision() if self.service.is_leader else None)
        assert self._precision
        return self._precision

    def give_up_approximating(self) -> bool:
        """From the next start on. Returns whether there was anything to give up."""
        if is_approximate := bool(self._precision and self._precision.is_approximate):
            Choices(self.service).set(
                self._precision_key, asdict(Precision.plain(self.ranks.device)) | {"overlap": None}
            )
        return is_approximate

    def _choose_precision(self) -> Precision:
        choices = Choices(self.service)
        stored = choices.get(self._precision_key)
        if stored and (self.settings.mining.is_reproducible or stored["overlap"] is None):
            return Precision(**stored)
        chosen = choose_precision(self.encoder, self.sample, self.settings.mining)
        choices.set(self._precision_key, asdict(chosen))
        return chosen

    def _scored(self, distinct: Ranking) -> Scored:
        distinct.add_copies(self.data.corpus)
        return score_ranking(distinct, self.data.dev, self.data.corpus, self.settings.data.min_grade)
