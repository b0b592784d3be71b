"""A pass over the corpus that is shared among the ranks, and can be resumed at each shard."""

import contextlib
from pathlib import Path

import numpy as np

from ...shared.devices.ranks import Ranks
from ...shared.errors import Damaged
from ...shared.model.encoding import Encoding
from ...shared.run import policy
from ...shared.run.history import History
from ...shared.run.policy import Task
from ...shared.service.cores import Cores
from ...shared.service.lifecycle import Service
from ...shared.storage.publish import Published, digest_of, discard, publish
from ...shared.storage.ragged import Ragged, load_array, save_array
from .precision import Precision
from .top_k import Search, scan, shards_of

_SHARDS_TO_GIVE_WAY, _LEAST_SHARD = 16, 500


class Interrupted(Exception):
    """Something more urgent has come up. The shards that are finished stay."""


class ShardedScan:
    def __init__(self, service: Service, ranks: Ranks, cores: Cores, shard_size: int | None) -> None:
        self._service, self._ranks, self._cores, self._shard_size = service, ranks, cores, shard_size
        self._history, self._work = History(service.run), service.run.work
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
        searches: list[Search],
    ) -> None:
        """Leave the hits among `rows` in the leader's searches. `passages` are texts or token ids."""
        ranks, encoder, is_leader = self._ranks, encoding.encoder, self._service.is_leader
        least = min(_SHARDS_TO_GIVE_WAY, len(rows) // _LEAST_SHARD) if task.can_wait else 1
        shards = shards_of(rows, self._shard_size, encoder, ranks.size, least)
        sizes = [len(shard) for shard in shards], [search.hits.shape for search in searches]
        how = precision.arithmetic, precision.index, encoder.recipe.query_tokens, encoder.recipe.passage_tokens
        name = f"shards-{task.model}-{digest_of([task.digest, how, sizes])[:12]}"
        finished = ranks.from_leader(self._finished(name) if is_leader else [])
        done = {shard for saved in finished for shard in saved.meta["shards"]}
        mine = [shard for shard in range(len(shards)) if shard not in done][ranks.rank :: ranks.size]
        self._num_encoded, self._total = 0, sum(len(shards[shard]) for shard in mine)
        saved, is_complete = None, True
        for count, shard in enumerate(mine, 1):
            if not (is_complete := not task.can_wait or policy.next_task(self._history.state()) == task):
                break
            vectors = encoding(passages, "passage", shards[shard])
            scan(vectors, shards[shard], encoder.scorer, precision.index, searches, self._advance)
            if count < len(mine) or ranks.size > 1:  # a lone rank's last goes straight into the result
                previous, saved = saved, self._save(name, mine[:count], searches)
                if previous:
                    discard(previous)
        with self._service.heartbeat.waiting("the other ranks"):
            reports = ranks.gather((saved, is_complete))
        if not all(is_complete for _, is_complete in reports):
            raise Interrupted
        others = [*(own.path for own in finished), *(path for path, _ in reports[1:] if path)]
        for path in others if is_leader else ():
            for number, search in enumerate(searches):
                search.merge(load_array(path, f"hits-{number}"), load_array(path, f"positives-{number}"))

    def _advance(self, num_texts: int) -> None:
        self._num_encoded += num_texts
        self._service.heartbeat.advance(done=round(self._num_encoded / self._total, 3) if self._total else 0.0)
        self._cores.take_what_is_free()

    def _finished(self, name: str) -> list[Published]:
        """The saved hits of one pass, covering no shard twice."""
        saved = []
        for path in self._work.glob(f"{name}-*"):
            with contextlib.suppress(Damaged):
                saved.append(Published.open(path).verify())
        chosen, covered = [], set()
        for found in sorted(saved, key=lambda found: (-len(found.meta["shards"]), found.path)):
            if covered.isdisjoint(found.meta["shards"]):
                chosen.append(found)
                covered.update(found.meta["shards"])
        return chosen

    def _save(self, name: str, shards: list[int], searches: list[Search]) -> Path:
        path = self._work / f"{name}-{shards[-1]}"
        with publish(path, {"shards": shards}, sum(search.hits.nbytes for search in searches)) as folder:
            for number, search in enumerate(searches):
                save_array(folder, f"hits-{number}", search.hits)
                save_array(folder, f"positives-{number}", search.positive_scores)
        return path
