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
from ...shared.storage.ragged import Ragged, blocks
from .index import IndexKind, build_index

_HITS_PER_BLOCK = 1 << 20
_PAIRS_AT_ONCE = _QUERIES_AT_ONCE = 1024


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
        self.hits = np.full((len(vectors), depth), _NO_HIT)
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
            self.hits[block] = _best_of([self.hits[block], _pack(scores, found)], depth)
            on_progress(0)
        places = np.searchsorted(rows, self._positives.values).clip(max=len(rows) - 1)
        here = rows[places] == self._positives.values
        owners = self._positives.owners[here]
        self.positive_scores[here] = paired_scores(scorer, self.vectors, owners, vectors, places[here])

    def hits_among(self, rows: np.ndarray) -> Ragged:
        """Those that one shard has added, which are fewer with each shard. `rows` rise, and span no other's."""
        return Ragged.join(
            [_between(self.hits[block], rows[0], rows[-1]) for block in blocks(len(self.hits), _QUERIES_AT_ONCE)]
        )

    def ranking(self, corpus: Corpus, depth: int | None = None) -> Ranking:
        ranking = self.distinct_ranking(depth)
        ranking.add_copies(corpus)
        return ranking

    def distinct_ranking(self, depth: int | None = None) -> Ranking:
        hits = self.hits[:, :depth]
        ranking = Ranking(hits.astype(np.int32), np.empty(hits.shape, np.float32), self.positive_scores)
        for block in blocks(len(hits), _QUERIES_AT_ONCE):
            ranking.scores[block] = -_ordered((hits[block] >> 32).astype(np.int32)).view(np.float32)
        return ranking


def merged_hits(
    hits: np.ndarray, queries: np.ndarray, others: list[Ragged], on_progress: Callable[[int], None]
) -> np.ndarray:
    """The `hits` of some queries, now with what `hits_among` gave for other shards."""
    for block in blocks(len(hits), _QUERIES_AT_ONCE):
        parts = [hits[block]]
        for own in (other.take(queries[block]) for other in others):
            parts.append(np.full((len(own), own.lengths.max()), _NO_HIT))
            parts[-1][np.arange(own.lengths.max()) < own.lengths[:, None]] = own.values
        hits[block] = _best_of(parts, hits.shape[1])
        on_progress(0)
    return hits


def retrieve(
    encoding: Encoding,
    kind: IndexKind,
    passages: Ragged,
    rows: np.ndarray,
    searches: Sequence[Search],
    shard_size: int | None = None,
) -> None:
    """Run searches over some rows of texts or token ids, in this process alone."""
    for shard in shards_of(rows, shard_size, encoding.encoder):
        scan(encoding(passages, "passage", shard), shard, encoding.encoder.scorer, kind, searches, encoding.on_progress)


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


def paired_scores(
    scorer: Scorer, queries: Tensor, askers: np.ndarray, passages: Tensor, places: np.ndarray
) -> np.ndarray:
    parts = np.split(np.arange(len(places)), range(_PAIRS_AT_ONCE, len(places), _PAIRS_AT_ONCE))
    found = [scorer.paired_scores(queries[askers[part]], passages[places[part]]) for part in parts]
    return torch.cat(found).cpu().numpy()


def shards_of(rows: np.ndarray, size: int | None, encoder: Encoder, multiple_of: int = 1) -> list[np.ndarray]:
    if size:
        return np.split(rows, range(size, len(rows), size))
    most, device = 100_000, encoder.device
    if device.type == "cuda":
        most = 1_000_000 if torch.cuda.get_device_properties(device).total_memory > 20e9 else 200_000
    count = math.ceil(len(rows) * encoder.scorer.relative_size() / most / multiple_of) * multiple_of
    return np.array_split(rows, min(len(rows), count))


def _best_of(hits: list[np.ndarray], depth: int) -> np.ndarray:
    return np.sort(np.concatenate(hits, 1))[:, :depth]


def _between(hits: np.ndarray, first: int, last: int) -> Ragged:
    rows = hits.astype(np.int32)
    is_between = (rows >= first) & (rows <= last)
    return Ragged.from_lengths(hits[is_between], is_between.sum(1))


def _pack(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (_ordered((-scores).view(np.int32)).astype(np.int64) << 32) | rows.astype(np.uint32)


def _ordered(bits: np.ndarray) -> np.ndarray:
    """Turn a float's bits into an integer that sorts as the float does, or back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


_NO_HIT = _pack(np.full(1, -np.inf, np.float32), np.array([NOTHING]))
