"""A pass over the corpus that is shared among the ranks, and can be resumed at each shard."""

import contextlib
import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import xxhash

from ...shared.devices.ranks import Ranks
from ...shared.errors import Damaged
from ...shared.model.encoding import Encoding
from ...shared.run import policy
from ...shared.run.history import History
from ...shared.run.policy import Task
from ...shared.service.lending import Lending
from ...shared.service.lifecycle import Service
from ...shared.storage.publish import Published, digest_of, publish
from ...shared.storage.ragged import Ragged, load_array, save_array
from .precision import Precision
from .top_k import Search, merged_hits, scan, shards_of

_SHARDS_A_RANK = 4  # at least, where there are several: a rank that finishes early idles for part of one
_SHARDS_TO_GIVE_WAY, _LEAST_SHARD = 16, 500


class Interrupted(Exception):
    """Something more urgent has come up. The shards that are finished stay."""


def num_shards_for(num_passages: int, num_ranks: int, num_own: int, can_wait: bool) -> int:
    """Or a multiple, if memory asks for more. They come out even among the ranks, with the guests and without."""
    even = math.lcm(num_ranks, num_own)
    wanted = max(_SHARDS_TO_GIVE_WAY * can_wait, _SHARDS_A_RANK * num_ranks * (num_ranks > 1))
    return math.ceil(max(1, min(wanted, num_passages // _LEAST_SHARD)) / even) * even


class ShardedScan:
    def __init__(self, service: Service, ranks: Ranks, lending: Lending, shard_size: int | None) -> None:
        self._service, self._ranks, self._lending, self._shard_size = service, ranks, lending, shard_size
        self._history, self._work = History(service.run), service.run.work
        self._num_own = ranks.size - lending.num_guests
        self._num_encoded, self._total = 0, 0

    def watch(self, encoding: Encoding) -> Encoding:
        """Count its batches as progress."""
        self._total, encoding.on_progress = 0, self._advance
        return encoding

    def __call__(
        self,
        task: Task,
        precision: Precision,
        encoding: Encoding,
        passages: Ragged,
        rows: np.ndarray,
        make_searches: Callable[[], list[Search]],
        queries: np.ndarray | None = None,
    ) -> list[Search]:
        """The searches with their hits among `rows`, for the leader alone. `passages` are texts or token ids, and
        `queries` the training queries that are among the searches.

        A rank makes its searches only when it has a shard, so a guest takes no memory from a trainer at work.
        """
        ranks, recipe, is_leader = self._ranks, encoding.encoder.recipe, self._service.is_leader
        count = num_shards_for(len(rows), ranks.size, self._num_own, task.can_wait)
        shards = shards_of(rows, self._shard_size, encoding.encoder, count)
        how = precision.arithmetic, precision.index, recipe.query_tokens, recipe.passage_tokens
        asked = None if queries is None else xxhash.xxh3_64_hexdigest(queries.tobytes())
        name = f"shards-{task.model}-{digest_of([task.digest, how, asked, list(map(len, shards))])[:12]}"
        finished = ranks.from_leader(self._finished(name) if is_leader else {})
        due = [number for number in range(len(shards)) if number not in finished]
        searches, saved, failure = functools.cache(make_searches), [], None
        self._num_encoded, self._total = 0, 0
        for claim in ranks.claims(len(due), lambda: ranks.rank < self._num_own or self._lending.is_peer_idle()):
            try:  # after a failure, it claims the rest so that the other ranks stop too
                if not failure:
                    self._give_way_if_due(task)
                    shard, own = shards[due[claim]], searches()
                    self._num_encoded, self._total = len(rows) - sum(len(shards[n]) for n in due[claim:]), len(rows)
                    vectors = encoding(passages, "passage", shard)
                    scan(vectors, shard, encoding.encoder.scorer, precision.index, own, self._advance)
                    del vectors
                    if claim + 1 < len(due) or ranks.size > 1:  # a lone rank's last goes straight into the result
                        saved.append(self._save(self._work / f"{name}-{due[claim]}", shard, own))
            except (Interrupted, FloatingPointError) as error:
                failure = error
        if not is_leader:
            searches.cache_clear()
            torch.cuda.empty_cache()
        reports = ranks.gather((saved, failure))
        if failure := next(filter(None, (own for _, own in reports)), None):
            raise failure
        others = [*finished.values(), *(path for paths, _ in reports[1:] for path in paths)]
        return self._merged(searches() if is_leader else [], others)

    def _give_way_if_due(self, task: Task) -> None:
        if task.can_wait and policy.next_task(self._history.state()) != task:
            raise Interrupted

    def _advance(self, num_texts: int) -> None:
        self._num_encoded += num_texts
        self._service.heartbeat.advance(done=round(self._num_encoded / self._total, 3) if self._total else 0.0)
        self._lending.take_what_is_free()

    def _finished(self, name: str) -> dict[int, Path]:
        saved = {}
        for path in self._work.glob(f"{name}-*"):
            with contextlib.suppress(Damaged):
                saved[int(path.name.rpartition("-")[2])] = Published.open(path).verify().path
            self._advance(0)
        return saved

    def _save(self, path: Path, rows: np.ndarray, searches: list[Search]) -> Path:
        with publish(path, {}) as folder:
            for number, search in enumerate(searches):
                search.hits_among(rows).save(folder, f"hits-{number}")
                save_array(folder, f"positives-{number}", search.positive_scores)
        return path

    def _merged(self, searches: list[Search], paths: list[Path]) -> list[Search]:
        """Each rank merges the saved shards for a share of the queries."""

        def merge(part: list[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
            return [
                merged_hits(hits, queries, [Ragged.load(path, f"hits-{number}") for path in paths], self._advance)
                for number, (queries, hits) in enumerate(part)
            ]

        if paths:
            size = self._ranks.size
            cuts = [[np.array_split(own, size) for own in (np.arange(len(s.hits)), s.hits)] for s in searches]
            parts = [[(queries[rank], hits[rank]) for queries, hits in cuts] for rank in range(size)]
            merged = self._ranks.spread(merge, parts)
            for number, search in enumerate(searches):
                np.concatenate([part[number] for part in merged], out=search.hits)
                for scores in (load_array(path, f"positives-{number}") for path in paths):
                    np.maximum(search.positive_scores, scores, out=search.positive_scores)
        return searches
