"""One refresh: load a model, search the corpus for the dev and training queries, and make a generation of it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..shared.answers import search_depth
from ..shared.calibration import Distribution
from ..shared.cores import Cores
from ..shared.data.ragged import load_array, spans
from ..shared.device import describe
from ..shared.encoder.saved import load_encoder, load_weights
from ..shared.errors import Diverged
from ..shared.generation import Generation
from ..shared.metrics import score_ranking
from ..shared.prepared import Prepared
from ..shared.ranking import NOTHING, Ranking
from ..shared.ranks import Ranks
from ..shared.run.service import Service
from ..shared.schedule import Schedule, queries_at
from .backend import Backend, Sample, choose_backend
from .compose import Composer
from .evaluate import evaluation_search
from .mine import negatives_of
from .retrieve import Search, shards_of
from .shards import scan_shards
from .task import Result, Task

_CANDIDATE_DEPTH = 3  # times mining.depth: how far down a passage may be and still reach the top by the next refresh


class Refresher:
    def __init__(self, service: Service, ranks: Ranks) -> None:
        self._service, self._ranks, self._cores = service, ranks, Cores(service)
        self.data = data = Prepared.open(service.run, verify=service.is_leader)
        self._encoder = load_encoder(data.model, ranks.device)
        self._sample = Sample.of(data)
        self._compose = Composer(service, data, ranks.device)
        self._backend: Backend | None = None
        self._token_budget: int | None = None
        self._final: dict[str, Result | None] = {}

    def __call__(self, task: Task) -> Result | None:
        """Only the leader gets the result. The last model's is kept, to be compared again with a confirmed best."""
        if not task.is_final:
            return self._carry_out(task)
        if task.digest not in self._final:
            self._final = {task.digest: self._carry_out(task)}
        return self._final[task.digest]

    def _carry_out(self, task: Task) -> Result | None:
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
        encoding.on_progress = self._on_progress
        searches = [evaluation_search(encoding(data.tokens.dev, "query"), data.dev, data.corpus)]
        queries = self._queries(task)
        if task.generation:
            depth = max(search_depth(data.train, mining.depth), mining.depth * _CANDIDATE_DEPTH * bool(mining.partial))
            asking = [encoding(data.tokens.train, "query", queries)]
            if task.settings.train.neighbour_share:
                first_positives = data.train.positives.values[data.train.positives.offsets[queries]]
                asking.append(encoding(data.tokens.passages, "passage", first_positives)[:, : asking[0].shape[1]])
            searches += [Search.of_split(vectors, data.train, data.corpus, depth, True, queries) for vectors in asking]
        rows = self._passages(task)
        shards = shards_of(rows, mining.shard_size, self._encoder, self._ranks.size)
        scan_shards(self._service, self._ranks, task, backend, encoding, data.tokens.passages, shards, searches)
        self._token_budget = encoding.token_budget
        self._cores.give_back()
        if not self._service.is_leader:
            return None
        dev = searches[0].ranking(data.corpus)
        metrics, pool = score_ranking(dev, data.dev, data.corpus, task.settings.data.min_grade)
        generation, details = self._generation(task, searches, queries) if task.generation else (None, {})
        details["distribution"] = asdict(Distribution.of(pool))
        is_approximate = backend.is_approximate or len(rows) < len(data.corpus.distinct)
        return Result(metrics, is_approximate, backend, generation, details, len(rows))

    def _on_progress(self, _: int) -> None:
        self._service.heartbeat.advance()
        self._cores.take_what_is_free()

    def _generation(self, task: Task, searches: list[Search], queries: np.ndarray) -> tuple[Generation, dict[str, Any]]:
        data, mining = self.data, task.settings.mining
        mined, *others = (
            self._for_all_queries(negatives_of(search, data.train, queries, data.corpus, mining.depth), queries)
            for search in searches[1:]
        )
        arrays = {"neighbours": others[0].rows} if others else {}
        if mining.partial:
            seen = np.zeros(len(data.corpus) + 1, bool)  # the extra place takes the rows that are NOTHING
            for search in searches:
                seen[search.hits[:, : mining.depth * _CANDIDATE_DEPTH].astype(np.int32)] = True
            arrays["candidates"] = np.flatnonzero(seen[:NOTHING])
        return self._compose(task, mined, arrays)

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
