"""A query's level: the mean score of its first hits. Some queries score high with everything, and others with nothing,
so one threshold cuts better once part of the level is taken off. That changes no ranking.
"""

import numpy as np

from .auc import pooled_auc

LEVEL_DEPTH = 10
# Never all of it: a query on another subject is known only by its low level.
_SHARES = (0.0, 0.25, 0.5, 0.75)


def level_of(scores: np.ndarray) -> np.ndarray:
    """From scores [queries, depth], falling, with -inf where a list has run out."""
    return np.ma.masked_invalid(scores[:, :LEVEL_DEPTH]).mean(1).filled(0)


def best_share(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Of the level, to take off. Each query also counts with its positives left out, as one that has no answer, or the
    best share would be whichever passes every query's first hit.
    """
    unanswered = -np.sort(np.where(is_positive, np.inf, -scores))
    lists = np.concatenate([scores[:, :LEVEL_DEPTH], unanswered[:, :LEVEL_DEPTH]])
    is_relevant = np.pad(is_positive[:, :LEVEL_DEPTH], ((0, len(scores)), (0, 0)))

    def auc(share: float) -> float:
        levelled = lists - share * level_of(lists)[:, None]
        return pooled_auc(levelled[is_relevant], levelled[~is_relevant & np.isfinite(lists)])

    return max(_SHARES, key=auc)
