"""Mined batches: queries go together whose positives are each other's hard negatives, so each passage does both jobs.

Nothing is planned ahead. A step grows its groups from the queries that its epoch has not seen yet, so a new generation
counts at once, and the work does not grow with the number of queries.
"""

import numpy as np

from ...shared.data.ranking import NOTHING
from ...shared.run.generation import DOUBTED, Generation
from ...shared.run.order import epoch_order
from ...shared.run.prepared import Prepared
from ...shared.settings.schema import Settings

_DEPTH = 10  # of a query's list, within which a group looks for its next member
_NUM_SAMPLED = 4096


class Groups:
    def __init__(self, data: Prepared, settings: Settings) -> None:
        self._settings, self._originals, self._positives = settings, data.corpus.originals, data.train.positives
        # A pair is a place in the positives' values. They are kept in the order of their passages.
        passages = self._originals[self._positives.values]
        self._pairs = np.argsort(passages, kind="stable")
        self._passages, self._queries = passages[self._pairs], self._positives.owners[self._pairs]
        self._epoch, self._next = -1, 0
        self.seen = np.zeros(len(data.train), bool)  # in this epoch; the only state

    def take(self, generation: Generation, step: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The queries of this step, and a pair for each. Steps must come in order."""
        size = min(self._settings.train.queries_a_step, len(self.seen))
        taken: list[tuple[int, int]] = []
        while len(taken) < size:
            seed = self._first_unseen(step * size + len(taken))
            pair = rng.integers(self._positives.offsets[seed], self._positives.offsets[seed + 1])
            self._grow(taken, (seed, int(pair)), min(size, len(taken) + (self._settings.train.group or 1)), generation)
        queries, pairs = np.array(taken).T
        return queries, pairs

    def is_positive(self, rows: np.ndarray) -> np.ndarray:
        """For any training query. Groups reach only such passages."""
        originals = self._originals[rows]
        return self._passages[np.searchsorted(self._passages, originals).clip(max=len(self._passages) - 1)] == originals

    def share_out_of_reach(self, generation: Generation) -> float:
        """Of the hardest negatives."""
        rows = generation.ranking.rows[:: -(-len(self.seen) // _NUM_SAMPLED), :_DEPTH]
        rows = rows[rows != NOTHING]
        return 1 - float(self.is_positive(rows).mean()) if len(rows) else 1.0

    def _first_unseen(self, count: int) -> int:
        """When `count` queries have been taken in all."""
        epoch, place = divmod(count, len(self.seen))
        if not place:
            self.seen[:] = False
        if epoch != self._epoch or not place:
            self._order = epoch_order(self._settings.seed, epoch, len(self.seen))
            self._places = np.argsort(self._order)
            self._epoch, self._next = epoch, int(self.seen[self._order].argmin())
        while self.seen[self._order[self._next]]:
            self._next += 1
        return int(self._order[self._next])

    def _grow(self, taken: list[tuple[int, int]], seed: tuple[int, int], limit: int, generation: Generation) -> None:
        """Breadth first: for each hard negative of a member, an unseen query joins that has it as its positive."""
        asking = len(taken)
        taken.append(seed)
        self.seen[seed[0]] = True
        present = set(self._originals[self._positives.values[[pair for _, pair in taken]]].tolist())
        while asking < len(taken) < limit:
            rows, weights = (array[taken[asking][0], :_DEPTH] for array in generation.pool("mined"))
            passages = self._originals[rows[(rows != NOTHING) & (weights >= DOUBTED)]]
            starts, stops = np.searchsorted(self._passages, [passages, passages + 1]).tolist()
            for passage, start, stop in zip(passages.tolist(), starts, stops, strict=True):
                if start < stop and len(taken) < limit and passage not in present and self._join(taken, start, stop):
                    present.add(passage)
            asking += 1

    def _join(self, taken: list[tuple[int, int]], start: int, stop: int) -> bool:
        """Of the pairs of one passage, the one whose query is due first."""
        queries = self._queries[start:stop]
        places = np.where(self.seen[queries], np.inf, self._places[queries])
        if self.seen[queries[first := int(places.argmin())]]:
            return False
        taken.append((int(queries[first]), int(self._pairs[start + first])))
        self.seen[queries[first]] = True
        return True
