"""One pass over the corpus with one model: shared among the ranks, and resumable at each shard."""

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..shared.answers import search_depth
from ..shared.data.ragged import load_array, spans
from ..shared.encoder.model import Encoding
from ..shared.encoder.saved import load_encoder, load_weights
from ..shared.errors import Diverged
from ..shared.metrics import score_ranking
from ..shared.prepared import Prepared
from ..shared.ranking import NOTHING, Ranking
from ..shared.ranks import Ranks, describe
from ..shared.run.publish import digest_of, discard
from ..shared.run.service import Service
from ..shared.schedule import Schedule, queries_at
from .backend import Backend, Sample, choose_backend
from .evaluate import evaluation_search
from .mine import negatives_of
from .retrieve import Search, scan, shards_of
from .task import Result, Task
from .work import Work, take_in

_CANDIDATE_DEPTH = 3  # times mining.depth: how far down a passage may be and still reach the top by the next refresh

logger = logging.getLogger(__name__)


class Refresher:
    def __init__(self, service: Service, ranks: Ranks) -> None:
        self._service, self._ranks, self._work = service, ranks, Work(service.run)
        self.data = data = Prepared.open(service.run, verify=service.is_leader)
        self._encoder = load_encoder(data.model, ranks.device)
        self._sample = Sample.of(data)
        self._backend: Backend | None = None
        self._token_budget: int | None = None
        self._num_encoded = 0

    def __call__(self, task: Task) -> Result | None:
        """Only the leader gets the result."""
        self._service.run.patiently(lambda: load_weights(self._encoder, task.model.path))
        plain = Backend.plain(self._ranks.device)
        is_plain = task.is_plain and task.settings.mining.precision == "auto"
        try:
            return self._refresh(task, plain if is_plain else self._mining_backend(task))
        except FloatingPointError as error:
            if not is_plain and self._backend and self._backend.is_approximate:
                self._service.remember(self._backend_key(task), asdict(plain) | {"overlap": None})
                raise  # on all ranks alike, the next start mines in float32
            raise Diverged(f"at step {task.step} {error}") from None

    def _refresh(self, task: Task, backend: Backend) -> Result | None:
        data, mining = self.data, task.settings.mining
        encoding = backend.encoding(self._encoder, self._sample, self._token_budget or mining.token_budget)
        encoding.on_progress = lambda _: self._service.heartbeat.advance()
        searches = [evaluation_search(encoding(data.tokens.dev, "query"), data.dev, data.corpus)]
        queries = self._queries(task)
        if task.generation:
            depth = max(search_depth(data.train, mining.depth), mining.depth * _CANDIDATE_DEPTH * bool(mining.partial))
            vectors = encoding(data.tokens.train, "query", queries)
            searches.append(Search.of_split(vectors, data.train, data.corpus, depth, True, queries))
        rows = self._passages(task)
        self._scan_corpus(task, backend, encoding, rows, searches)
        self._token_budget = encoding.token_budget
        if not self._service.is_leader:
            return None
        metrics = score_ranking(searches[0].ranking(data.corpus), data.dev, data.corpus, task.settings.data.min_grade)
        negatives = candidates = None
        if task.generation:
            negatives = self._for_all_queries(
                negatives_of(searches[1], data.train, queries, data.corpus, mining.depth), queries
            )
        if task.generation and mining.partial:
            seen = np.zeros(len(data.corpus) + 1, bool)  # the extra place takes the rows that are NOTHING
            for search in searches:
                seen[search.hits[:, : mining.depth * _CANDIDATE_DEPTH].astype(np.int32)] = True
            candidates = np.flatnonzero(seen[:NOTHING])
        is_approximate = backend.is_approximate or len(rows) < len(data.corpus.distinct)
        return Result(metrics, is_approximate, backend, negatives, candidates, len(rows))

    def _scan_corpus(
        self, task: Task, backend: Backend, encoding: Encoding, rows: np.ndarray, searches: list[Search]
    ) -> None:
        """Leave the hits of the whole corpus in the leader's searches."""
        ranks, heartbeat = self._ranks, self._service.heartbeat
        shards = shards_of(rows, task.settings.mining.shard_size, ranks.device, ranks.size)
        sizes = [[len(shard) for shard in shards], [search.hits.shape for search in searches]]
        key = digest_of([task.digest, backend.arithmetic, backend.index, sizes])[:12]
        finished = ranks.from_leader(self._work.finished(key) if self._service.is_leader else [])
        done = {shard for saved in finished for shard in saved.meta["shards"]}
        mine = [shard for shard in range(len(shards)) if shard not in done][ranks.rank :: ranks.size]
        if done and self._service.is_leader:
            self._service.log("resumed shards", step=task.step, shards=len(done))

        total, self._num_encoded = max(1, sum(len(shards[shard]) for shard in mine)), 0

        def report(num_texts: int) -> None:
            self._num_encoded += num_texts
            heartbeat.advance(done=round(self._num_encoded / total, 3))

        encoding.on_progress = report
        saved: Path | None = None
        for count, shard in enumerate(mine, 1):
            scan(
                encoding(self.data.tokens.passages, "passage", shards[shard]),
                shards[shard],
                backend.index,
                searches,
                report,
            )
            if count < len(mine) or not self._service.is_leader:
                previous, saved = saved, self._work.save(key, mine[:count], searches)
                if previous:
                    discard(previous)
        with heartbeat.waiting("the other ranks"):
            others = ranks.gather(saved)[1:]
        if self._service.is_leader:
            for path in [*(found.path for found in finished), *filter(None, others)]:
                take_in(path, searches)

    def _mining_backend(self, task: Task) -> Backend:
        """Chosen when first needed. With a lag the first choice stands, or a restart could mine otherwise."""
        if self._backend is None:
            stored = self._service.recall(self._backend_key(task)) if self._service.is_leader else None
            if stored and (task.settings.mining.lag is not None or stored["overlap"] is None):
                self._backend = Backend(**stored)
            elif self._service.is_leader:
                self._backend = choose_backend(self._encoder, self._sample, task.settings.mining)
                self._service.remember(self._backend_key(task), asdict(self._backend))
            self._backend = self._ranks.from_leader(self._backend)
        assert self._backend
        return self._backend

    def _backend_key(self, task: Task) -> str:
        return f"{task.settings.mining.precision} back end on {describe(self._ranks.device)}"

    def _queries(self, task: Task) -> np.ndarray:
        num_queries = len(self.data.train)
        steps = Schedule.of(task.settings).steps_served_by(task.step)
        if task.settings.mining.queries == "all" or len(steps) * task.settings.train.batch_size >= 2 * num_queries:
            return np.arange(num_queries)
        return np.unique([queries_at(task.settings, step, num_queries) for step in steps])

    def _passages(self, task: Task) -> np.ndarray:
        """All of them, or for a partial refresh the last one's candidates, the positives and a rotating slice."""
        corpus, share = self.data.corpus, task.settings.mining.partial
        if not (share and task.generation and task.previous):
            return corpus.distinct
        period = max(2, round(1 / share))
        positives = [corpus.originals[split.positives.values] for split in (self.data.train, self.data.dev)]
        rotating = corpus.distinct[task.generation % period :: period]
        return np.unique(np.concatenate([load_array(task.previous.path, "candidates"), *positives, rotating]))

    def _for_all_queries(self, ranking: Ranking, queries: np.ndarray) -> Ranking:
        positives = self.data.train.positives
        if len(queries) == len(positives):
            return ranking
        whole = Ranking.empty(len(positives), ranking.rows.shape[1], len(positives.values))
        whole.rows[queries], whole.scores[queries] = ranking.rows, ranking.scores
        whole.positive_scores[spans(positives.offsets[queries], positives.lengths_of(queries))] = (
            ranking.positive_scores
        )
        return whole
