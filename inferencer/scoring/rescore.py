"""An exact top ten from an approximate search.

Only the places of the positives count, and rounding can move a positive only past passages that score nearly as it
does. So those few are encoded again in float32, with a margin that comes from the errors that are seen.
"""

import numpy as np
from torch import Tensor

from ...shared.data.ranking import NOTHING, Ranking
from ...shared.model.encoding import Encoding
from ...shared.storage.ragged import Ragged
from ..search.top_k import shards_of

SETTLED_METRICS = ("nDCG@10", "RR@10")

_DEPTH = 11  # one more, for a query that finds itself
_NUM_PROBES = 256
_MARGIN = 6  # standard deviations of a score's error, which is over four of a difference's
_PAIRS_AT_ONCE = 1024


def settle_top(ranking: Ranking, judged: Ragged, exact: Encoding, queries: Ragged, passages: Ragged) -> Ranking:
    """Put the passages near each query's `judged` rows in their true order. The scores stay where they are."""
    rows, scores, vectors = ranking.rows.copy(), ranking.scores, exact(queries, "query")
    probes = np.unique(np.linspace(0, len(rows) - 1, _NUM_PROBES).astype(int))
    places = probes % (rows[probes] != NOTHING).sum(1).clip(max=_DEPTH)
    errors = _scores(exact, vectors, passages, probes, rows[probes, places]) - scores[probes, places]
    margin = _MARGIN * errors.std() if len(probes) > 30 else np.inf

    floors = scores[:, :_DEPTH].min(1, keepdims=True) - margin
    is_near = np.zeros(rows.shape, bool)
    for query, place in zip(*np.nonzero(judged.contains(rows) & (scores >= floors)), strict=True):
        near = (np.abs(scores[query] - scores[query, place]) <= margin) & (rows[query] != NOTHING)
        is_near[query] |= near if near.sum() > 1 else False
    askers, found = is_near.nonzero()[0], rows[is_near]
    if len(found):
        rows[is_near] = found[np.lexsort((-_scores(exact, vectors, passages, askers, found), askers))]
    return Ranking(rows, scores, ranking.positive_scores)


def _scores(exact: Encoding, queries: Tensor, passages: Ragged, askers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of each asker with its row. A passage is encoded once."""
    found = np.empty(len(rows), np.float32)
    for shard in shards_of(np.unique(rows), None, exact.encoder):
        vectors, here = exact(passages, "passage", shard), np.flatnonzero(np.isin(rows, shard))
        for pairs in np.split(here, range(_PAIRS_AT_ONCE, len(here), _PAIRS_AT_ONCE)):
            own = vectors[np.searchsorted(shard, rows[pairs])]
            found[pairs] = exact.encoder.scorer.paired_scores(queries[askers[pairs]], own).cpu().numpy()
    return found
