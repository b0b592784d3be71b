"""An exact top ten from an approximate search.

Only the places of the positives count, and rounding can move a positive only past passages that score nearly as it
does. So those few are encoded again in float32, with a margin that comes from the errors that are seen.
"""

import numpy as np

from ...shared.data.ranking import NOTHING, Ranking
from ...shared.settings.schema import MiningSettings
from ...shared.storage.pairs import PairTable
from ...shared.storage.ragged import Ragged
from ..search.pairs import ExactScores
from ..search.precision import MIN_PASSAGES_TO_APPROXIMATE

THRESHOLD_DEPTH = 20  # a threshold falls among each query's first hits

_MIN_FOR_TRAINED = 20_000  # passages
_DEPTH = 11  # one more, for a query that finds itself
_NUM_PROBES = 256
_MARGIN = 6  # standard deviations of a score's error, which is over four of a difference's


def may_settle(settings: MiningSettings, num_passages: int, num_queries: int, step: int) -> bool:
    """A trained model needs more exact scores, for its threshold, so it gains only where dev is far the smaller."""
    least = max(_MIN_FOR_TRAINED, 2 * THRESHOLD_DEPTH * num_queries) if step else MIN_PASSAGES_TO_APPROXIMATE
    return num_passages >= least and settings.precision != "exact" and settings.metric in ("nDCG@10", "RR@10")


def settle_top(ranking: Ranking, positives: Ragged, judged: Ragged, exact: ExactScores, num_first: int = 0) -> Ranking:
    """With exact scores for the passages near each query's `judged` rows, and for its `num_first` hits."""
    rows, is_listed = ranking.rows, ranking.rows != NOTHING
    probes = np.unique(np.linspace(0, len(rows) - 1, _NUM_PROBES).astype(int))
    places = probes % is_listed[probes].sum(1).clip(max=_DEPTH)
    errors = exact(probes, rows[probes, places]) - ranking.scores[probes, places]
    margin, bias = _MARGIN * errors.std() if len(probes) > 30 else np.inf, errors.mean()

    scores = ranking.scores + bias
    floors = scores[:, :_DEPTH].min(1, keepdims=True) - margin
    is_due = is_listed & (np.arange(rows.shape[1]) < num_first)
    for query, place in zip(*np.nonzero(judged.contains(rows) & (scores >= floors)), strict=True):
        near = (np.abs(scores[query] - scores[query, place]) <= margin) & is_listed[query]
        is_due[query] |= near if near.sum() > 1 else False
    scores[is_due] = exact(is_due.nonzero()[0], rows[is_due])
    settled = PairTable.of(is_due.nonzero()[0], rows[is_due], scores[is_due])
    known = settled.get(positives.owners, positives.values[:, None])[:, 0]
    order = np.argsort(-scores, kind="stable")
    lists = np.take_along_axis(rows, order, 1), np.take_along_axis(scores, order, 1)
    return Ranking(*lists, np.where(np.isnan(known), ranking.positive_scores + bias, known))
