"""Float32 scores for a few pairs of a query and a passage, to check or mend an approximate search."""

import numpy as np

from ...shared.model.encoding import Encoding
from ...shared.storage.ragged import Ragged
from .top_k import paired_scores, shards_of


class ExactScores:
    def __init__(self, exact: Encoding, queries: Ragged, passages: Ragged) -> None:
        """Texts or token ids."""
        self._exact, self._queries, self._passages = exact, queries, passages

    def __call__(self, askers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of each asker with its row. A text is encoded once."""
        found, encoder = np.empty(len(rows), np.float32), self._exact.encoder
        if not len(rows):
            return found
        distinct, askers = np.unique(askers, return_inverse=True)
        queries = self._exact(self._queries, "query", distinct)
        for shard in shards_of(np.unique(rows), None, encoder):
            vectors, here = self._exact(self._passages, "passage", shard), np.isin(rows, shard)
            places = np.searchsorted(shard, rows[here])
            found[here] = paired_scores(encoder.scorer, queries, askers[here], vectors, places)
        return found
