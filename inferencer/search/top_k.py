"""Search a corpus of any size in bounded memory: encode a shard, index it, search it, merge the best hits."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ...shared.data.ranking import NOTHING, Ranking
from ...shared.data.store import Corpus, Split
from ...shared.model.encoder import Encoder
from ...shared.model.encoding import Encoding
from ...shared.model.scorers.single import Index, Scorer
from ...shared.storage.ragged import Ragged
from .index import IndexKind, build_index

_HITS_PER_BLOCK = 1 << 20


class Search:
    """The best hits so far for some queries, among distinct texts.

    A hit is one integer that sorts by falling score and then by rising row. Merging is then a sort, and the result does
    not depend on the order of the shards or on which rank scanned them.
    """

    def __init__(
        self, vectors: Tensor, depth: int, positives: Ragged | None = None, excluded: Ragged | None = None
    ) -> None:
        nothing = Ragged.from_lengths(np.zeros(0, np.int32), np.zeros(len(vectors), int))
        self.vectors, self._positives, self._excluded = vectors, positives or nothing, excluded or nothing
        self.hits = np.full((len(vectors), depth), _pack(np.full(1, -np.inf, np.float32), np.array([NOTHING])))
        self.positive_scores = np.full(len(self._positives.values), -np.inf, np.float32)

    @classmethod
    def of_split(
        cls,
        vectors: Tensor,
        split: Split,
        corpus: Corpus,
        depth: int,
        negatives_only: bool,
        queries: np.ndarray | None = None,
    ) -> "Search":
        """`vectors` belong to `queries`, or to the whole split."""
        queries = np.arange(len(split)) if queries is None else queries
        originals = corpus.as_originals(split.positives.take(queries))
        return cls(
            vectors, min(depth, len(corpus)), originals, split.excluded.take(queries) if negatives_only else None
        )

    def scan(
        self, scorer: Scorer, index: Index, rows: np.ndarray, vectors: Tensor, on_progress: Callable[[int], None]
    ) -> None:
        """Take in one shard: its corpus `rows`, rising, and their `vectors`."""
        depth, num_excluded = self.hits.shape[1], self._excluded.lengths
        # A query with many positives must look deeper. Sorting keeps it from making all the others do so.
        order, size = np.argsort(num_excluded, kind="stable"), max(1, min(2048, _HITS_PER_BLOCK // depth))
        for block in np.split(order, range(size, len(order), size)):
            k = min(len(rows), depth + int(num_excluded[block[-1]]))
            scores, places = index.search(self.vectors[block], k)
            found = rows[places]
            if num_excluded[block[-1]]:
                is_excluded = self._excluded.take(block).contains(found)
                scores[is_excluded], found[is_excluded] = -np.inf, NOTHING
            self._merge(block, _pack(scores, found))
            on_progress(0)
        places = np.searchsorted(rows, self._positives.values).clip(max=len(rows) - 1)
        here, owners = np.flatnonzero(rows[places] == self._positives.values), self._positives.owners
        for pairs in np.split(here, range(1024, len(here), 1024)):
            self.positive_scores[pairs] = (
                scorer.paired_scores(self.vectors[owners[pairs]], vectors[places[pairs]]).cpu().numpy()
            )

    def merge(self, hits: np.ndarray, positive_scores: np.ndarray) -> None:
        """Take in what another search of the same queries found in other shards."""
        for block in self._blocks():
            self._merge(block, hits[block])
        np.maximum(self.positive_scores, positive_scores, out=self.positive_scores)

    def ranking(self, corpus: Corpus, depth: int | None = None) -> Ranking:
        ranking = self.distinct_ranking(depth)
        ranking.add_copies(corpus)
        return ranking

    def distinct_ranking(self, depth: int | None = None) -> Ranking:
        hits = self.hits[:, :depth]
        ranking = Ranking(hits.astype(np.int32), np.empty(hits.shape, np.float32), self.positive_scores)
        for block in self._blocks():
            ranking.scores[block] = -_ordered((hits[block] >> 32).astype(np.int32)).view(np.float32)
        return ranking

    def _blocks(self) -> list[slice]:
        return [slice(start, start + 4096) for start in range(0, len(self.hits), 4096)]

    def _merge(self, block: np.ndarray | slice, hits: np.ndarray) -> None:
        self.hits[block] = np.sort(np.concatenate([self.hits[block], hits], 1))[:, : self.hits.shape[1]]


def retrieve(
    encoding: Encoding, kind: IndexKind, corpus: Corpus, searches: Sequence[Search], shard_size: int | None = None
) -> None:
    """Run searches over a corpus that has not been tokenised."""
    for rows in shards_of(corpus.distinct, shard_size, encoding.encoder):
        scan(
            encoding(corpus.texts, "passage", rows), rows, encoding.encoder.scorer, kind, searches, encoding.on_progress
        )


def scan(
    vectors: Tensor,
    rows: np.ndarray,
    scorer: Scorer,
    kind: IndexKind,
    searches: Sequence[Search],
    on_progress: Callable[[int], None],
) -> None:
    index = build_index(scorer, kind, vectors)
    for search in searches:
        search.scan(scorer, index, rows, vectors, on_progress)


def shards_of(
    rows: np.ndarray, size: int | None, encoder: Encoder, num_ranks: int = 1, least: int = 1
) -> list[np.ndarray]:
    if size:
        return np.split(rows, range(size, len(rows), size))
    most, device = 100_000, encoder.device
    if device.type == "cuda":
        most = 1_000_000 if torch.cuda.get_device_properties(device).total_memory > 20e9 else 200_000
    count = max(least, math.ceil(len(rows) * encoder.scorer.relative_size() / most))
    return np.array_split(rows, min(len(rows), math.ceil(count / num_ranks) * num_ranks))


def _pack(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (_ordered((-scores).view(np.int32)).astype(np.int64) << 32) | rows.astype(np.uint32)


def _ordered(bits: np.ndarray) -> np.ndarray:
    """Turn a float's bits into an integer that sorts as the float does, or back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
