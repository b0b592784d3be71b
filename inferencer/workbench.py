"""What every task of one rank works with: the data, a model to load weights into, and a way through the corpus."""

import time
from typing import Any

from ..shared.data.ranking import Ranking
from ..shared.devices.ranks import Ranks
from ..shared.metrics.measures import Scored, score_ranking
from ..shared.model.encoder import Encoder
from ..shared.model.encoding import Encoding
from ..shared.run.policy import Task
from ..shared.run.prepared import Prepared
from ..shared.run.state import Result, Score
from ..shared.service.lending import Lending
from ..shared.service.lifecycle import Service
from ..shared.storage.ragged import Ragged
from .scoring.rescore import THRESHOLD_DEPTH, may_settle, settle_top
from .search.fallback import Fallback
from .search.pairs import ExactScores
from .search.precision import Precision, Sample
from .search.shards import ShardedScan
from .search.top_k import Search
from .work import Work


class Workbench:
    def __init__(self, service: Service, ranks: Ranks, lending: Lending) -> None:
        self.service, self.ranks, self.settings = service, ranks, service.run.settings()
        self.data = Prepared.open(service.run, verify=service.is_leader)
        self.work, self.scan = Work(service.run), ShardedScan(service, ranks, lending, self.settings.mining.shard_size)
        self.encoder, self.sample = self.data.encoder(ranks.device), Sample.of(self.data)
        self.is_cut = self.data.is_cut()
        self.token_budget = self.settings.mining.token_budget
        self.began = time.time()  # the present task
        self.fallback = Fallback(service, ranks, self.encoder, self.sample)

    def may_settle(self, step: int) -> bool:
        return may_settle(self.settings.mining, len(self.data.corpus), len(self.data.dev), step)

    def encoding(self, precision: Precision, encoder: Encoder | None = None, sample: Sample | None = None) -> Encoding:
        return self.scan.watch(precision.encoding(encoder or self.encoder, sample or self.sample, self.token_budget))

    def scored(self, dev: Search) -> Scored:
        return self._scored(dev.distinct_ranking())

    def exact_scores(self, encoder: Encoder, queries: Ragged, passages: Ragged) -> ExactScores:
        return ExactScores(self.encoding(Precision.plain(encoder.device), encoder), queries, passages)

    def settled(self, dev: Search, exact: ExactScores, step: int) -> Scored:
        split, corpus = self.data.dev, self.data.corpus
        judged = split.positives.beside(split.verified)  # grades below data.min_grade count towards nDCG
        rows = corpus.as_originals(split.positives), corpus.as_originals(judged)
        return self._scored(settle_top(dev.distinct_ranking(), *rows, exact, THRESHOLD_DEPTH if step else 0))

    def result(self, task: Task, score: Score | None, num_passages: int, **more: Any) -> Result:
        times = round(self.began, 3), round(time.time() - self.began, 3)
        return Result(task.step, task.digest, score, task.generation, *times, num_passages, **more)

    def _scored(self, distinct: Ranking) -> Scored:
        distinct.add_copies(self.data.corpus)
        return score_ranking(distinct, self.data.dev, self.data.corpus, self.settings.data.min_grade)
