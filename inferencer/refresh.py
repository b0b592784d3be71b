"""One task: load a model, search the corpus for the dev and training queries, and make a generation of it."""

import time
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..shared.data.answers import search_depth
from ..shared.devices.device import describe
from ..shared.devices.ranks import Ranks
from ..shared.errors import Diverged
from ..shared.metrics.calibration import Distribution
from ..shared.metrics.measures import Scored, score_ranking
from ..shared.model.encoder import Encoder
from ..shared.model.encoding import Encoding
from ..shared.model.saved.loading import load_encoder
from ..shared.model.saved.saving import load_weights
from ..shared.run.policy import Task
from ..shared.run.prepared import Prepared
from ..shared.run.schedule import Schedule
from ..shared.run.state import Blend, Result, Score
from ..shared.service.choices import Choices
from ..shared.service.cores import Cores
from ..shared.service.lifecycle import Service
from ..shared.settings.schema import ModelSettings
from .blend import NUM_CANDIDATES, blend_for
from .evaluate import as_served, evaluation_search
from .generations import CANDIDATE_DEPTH, Generations
from .results import Outcome
from .search.precision import Precision, Sample, choose_precision
from .search.shards import Interrupted, ShardedScan
from .search.top_k import Search
from .work import Work


class Refresher:
    def __init__(self, service: Service, ranks: Ranks, cores: Cores) -> None:
        self._service, self._ranks, self._settings = service, ranks, service.run.settings()
        self._data = data = Prepared.open(service.run, verify=service.is_leader)
        self._work, self._scan = Work(service.run), ShardedScan(service, ranks, cores, self._settings.mining.shard_size)
        self._encoder = data.encoder(ranks.device)
        self._is_cut = data.is_cut()
        self._sample, self._generations = Sample.of(data), Generations(service, data, ranks.device)
        self._token_budget = self._settings.mining.token_budget
        self._precision: Precision | None = None
        self._precision_key = f"{self._settings.mining.precision} back end on {describe(ranks.device)}"

    def __call__(self, task: Task) -> Outcome | None:
        """Only the leader gets the outcome, and none comes of a task that gives way to mining."""
        self._began = time.time()
        try:
            if task.model == "blend":
                return self._blend(task)
            return self._judge(task) if task.is_exact else self._refresh(task)
        except Interrupted:
            return None
        except FloatingPointError as error:
            if task.is_exact or not self._precision or not self._precision.is_approximate:
                raise Diverged(f"at step {task.step} {error}") from None
            plain = Precision.plain(self._ranks.device)
            Choices(self._service).set(self._precision_key, asdict(plain) | {"overlap": None})
            raise  # on all ranks alike, the next start mines in float32

    def _refresh(self, task: Task) -> Outcome | None:
        """In the fastest arithmetic, at the length that training uses."""
        load_weights(self._encoder, self._work.model_for(task))
        data, mining, precision = self._data, self._settings.mining, self._mining_precision()
        encoding = self._scan.watch(precision.encoding(self._encoder, self._sample, self._token_budget))
        searches = [evaluation_search(encoding(data.tokens.dev, "query"), data.dev, data.corpus)]
        queries, rows = self._generations.queries_for(task), self._generations.passages_for(task)
        if task.generation:
            depth = max(search_depth(data.train, mining.depth), mining.depth * CANDIDATE_DEPTH * bool(mining.partial))
            asking = [encoding(data.tokens.train, "query", queries)]
            if self._settings.train.neighbour_share:
                positives = data.train.positives.values[data.train.positives.offsets[queries]]
                asking.append(self._encoder.scorer.as_queries(encoding(data.tokens.passages, "passage", positives)))
            searches += [Search.of_split(vectors, data.train, data.corpus, depth, True, queries) for vectors in asking]
        self._scan(task, precision, encoding, data.tokens.passages, rows, searches)
        self._token_budget = encoding.token_budget
        if not self._service.is_leader:
            return None
        generation, details = self._generations.make(task, searches, queries) if task.generation else (None, {})
        score = None
        if len(rows) == len(data.corpus.distinct):  # among a part that holds all its positives, dev would look too good
            metrics, pool = self._scored(searches[0])
            score = Score(metrics, precision.is_approximate or self._is_cut, standing=metrics[mining.metric])
            details["distribution"] = asdict(Distribution.of(pool))
        more = {"arithmetic": precision.arithmetic, "overlap": precision.overlap, "hardness": details.get("hardness")}
        return Outcome(self._result(task, score, len(rows), **more), details, generation)

    def _judge(self, task: Task, blend: Blend | None = None) -> Outcome | None:
        """As the model would be served: in float32, at its own length, or at training's if that is better."""
        data, device, folder = self._data, self._ranks.device, self._work.model_for(task)
        is_own_length = task.model == "original" or self._is_cut
        whole = cut = None
        if is_own_length:
            whole = self._dev_search(task, load_encoder(ModelSettings(name=str(folder)), device), from_texts=True)
        if task.step or not is_own_length:
            load_weights(self._encoder, folder)
            cut = self._dev_search(task, self._encoder, from_texts=False)
        if not self._service.is_leader:
            return None
        score, pool = as_served(whole and self._scored(whole), cut and self._scored(cut), self._settings)
        details = {"distribution": asdict(Distribution.of(pool))}
        hits = cut.hits[:, :NUM_CANDIDATES].astype(np.int32) if cut and task.step else None
        return Outcome(self._result(task, replace(score, blend=blend), len(data.corpus.distinct)), details, hits=hits)

    def _blend(self, task: Task) -> Outcome | None:
        """The leader chooses alone. Only a blend that promises a gain costs a pass over the corpus."""
        run, is_leader = self._service.run, self._service.is_leader
        load_weights(self._encoder, run.best_model(task.step))
        precision = self._mining_precision()

        def encoding() -> Encoding:
            return self._scan.watch(precision.encoding(self._encoder, self._sample, self._token_budget))

        blend = self._ranks.from_leader(
            blend_for(task, run, self._data, self._encoder, encoding) if is_leader else None
        )
        if blend:
            return self._judge(task, blend)
        return Outcome(self._result(task, None, 0), {}) if is_leader else None

    def _dev_search(self, task: Task, encoder: Encoder, from_texts: bool) -> Search:
        data, encoding = self._data, self._scan.watch(Encoding(encoder, token_budget=self._token_budget))
        queries, passages = (
            (data.dev.texts, data.corpus.texts) if from_texts else (data.tokens.dev, data.tokens.passages)
        )
        search = evaluation_search(encoding(queries, "query"), data.dev, data.corpus)
        self._scan(task, Precision.plain(encoder.device), encoding, passages, data.corpus.distinct, [search])
        return search

    def _scored(self, dev: Search) -> Scored:
        data = self._data
        return score_ranking(dev.ranking(data.corpus), data.dev, data.corpus, self._settings.data.min_grade)

    def _result(self, task: Task, score: Score | None, num_passages: int, **more: Any) -> Result:
        times = round(self._began, 3), round(time.time() - self._began, 3)
        return Result(task.step, task.digest, score, task.generation, *times, num_passages, **more)

    def _mining_precision(self) -> Precision:
        """Chosen with the first model that needs it. In a reproducible run that choice stands across restarts."""
        if self._precision is None:
            self._precision = self._ranks.from_leader(self._choose_precision() if self._service.is_leader else None)
        assert self._precision
        return self._precision

    def _choose_precision(self) -> Precision:
        choices = Choices(self._service)
        stored = choices.get(self._precision_key)
        if stored and (Schedule.of(self._settings).is_reproducible or stored["overlap"] is None):
            return Precision(**stored)
        chosen = choose_precision(self._encoder, self._sample, self._settings.mining)
        choices.set(self._precision_key, asdict(chosen))
        return chosen
