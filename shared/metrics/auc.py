"""The pooled AUC of the Mann-Whitney paper."""

import numpy as np

AUC_DEPTH = 500  # of each query's best non-positives


def pooled_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """P(a positive outscores a negative) over all queries at once, ties counting half."""
    if not len(positives) or not len(negatives):
        return 0.5
    negatives = np.sort(negatives)
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / (2 * len(negatives)))
