"""The result of a search, which is also what a generation of negatives holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..storage.ragged import Ragged, blocks, load_array, save_array, spans
from .store import Corpus, Split

NOTHING = -1  # the row in a list's unused places; its score is -inf


@dataclass(frozen=True)
class Ranking:
    rows: np.ndarray  # [queries, depth], best first
    scores: np.ndarray  # [queries, depth]
    positive_scores: np.ndarray  # one for each value of the split's `positives`

    @classmethod
    def empty(cls, num_queries: int, depth: int, num_positives: int) -> Self:
        shape = (num_queries, depth)
        no_scores = np.full(num_positives, -np.inf, np.float32)
        return cls(np.full(shape, NOTHING, np.int32), np.full(shape, -np.inf, np.float32), no_scores)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(load_array(folder, name) for name in cls.__dataclass_fields__))

    def save(self, folder: Path) -> None:
        for name, array in vars(self).items():
            save_array(folder, name, array)

    @property
    def num_bytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def first(self, depth: int) -> "Ranking":
        return Ranking(self.rows[:, :depth], self.scores[:, :depth], self.positive_scores)

    def among_all(self, queries: np.ndarray, positives: Ragged) -> "Ranking":
        """From the lists of some queries, with an empty one for each other query of their split."""
        if len(queries) == len(positives):
            return self
        whole = Ranking.empty(len(positives), self.rows.shape[1], len(positives.values))
        whole.rows[queries], whole.scores[queries] = self.rows, self.scores
        whole.positive_scores[positives.places_of(queries)] = self.positive_scores
        return whole

    def without(self, unwanted: np.ndarray, depth: int) -> "Ranking":
        """Close up each list over the places marked `unwanted`, and cut it at `depth`."""
        left = Ranking.empty(len(self.rows), min(depth, self.rows.shape[1]), 0)
        for block in blocks(len(self.rows), 4096):
            order = np.argsort(unwanted[block], axis=1, kind="stable")[:, :depth]
            left.rows[block] = np.take_along_axis(np.where(unwanted[block], NOTHING, self.rows[block]), order, 1)
            left.scores[block] = np.take_along_axis(np.where(unwanted[block], -np.inf, self.scores[block]), order, 1)
        return Ranking(left.rows, left.scores, self.positive_scores)

    def without_itself(self, split: Split) -> "Ranking":
        """As BEIR scores: a query that stands in the corpus under its own id does not find itself."""
        if not split.itself:
            return self
        own = np.array([split.itself.get(query, NOTHING) for query in split.ids])
        return self.without(self.rows == own[:, None], self.rows.shape[1])

    def add_copies(self, corpus: Corpus) -> None:
        """Given a ranking of distinct texts, list each one under all its ids, keeping the depth."""
        if len(corpus.distinct) == len(corpus):
            return
        depth = self.rows.shape[1]
        for block in blocks(len(self.rows), 4096):
            rows, scores = self.rows[block], self.scores[block]
            counts = np.where(rows == NOTHING, 0, corpus.copies.lengths_of(rows))
            counts = np.diff(np.minimum(counts.cumsum(1), depth), axis=1, prepend=0)
            filled = np.arange(depth) < counts.sum(1, keepdims=True)
            scores[filled] = np.repeat(scores.ravel(), counts.ravel())
            rows[filled] = corpus.copies.values[spans(corpus.copies.offsets[rows.ravel()], counts.ravel())]
