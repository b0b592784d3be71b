"""Near copies of a positive. They top its query's list, so they are drawn most, and they are hardly ever negatives."""

import numpy as np
import torch

from ...shared.storage.ragged import Ragged

_MIN_OVERLAP = 0.6  # of two texts' sets of tokens
_MIN_SHARED = 16  # tokens; in a shorter text, one word may well be the point
_NUM_BUCKETS = 2039  # a prime, and far more than a text has tokens


def near_copies(queries: Ragged, passages: Ragged, positives: np.ndarray) -> np.ndarray:
    """[queries, passages], from token ids and each query's place among the passages.

    A text that lacks a word which the query and its positive share is no copy, however alike the two are: that is how
    entries written to one template differ, and those are the best negatives of all.
    """
    held = _buckets(passages)
    own, sizes = held[positives], held.sum(1)
    shared, asked = own @ held.T, own * _buckets(queries)
    is_alike = shared >= (_MIN_OVERLAP * (sizes[positives, None] + sizes - shared)).clamp(min=_MIN_SHARED)
    return (is_alike & (asked @ held.T == asked.sum(1, keepdim=True))).numpy()


def _buckets(tokens: Ragged) -> torch.Tensor:
    held = np.zeros((len(tokens), _NUM_BUCKETS), np.float32)
    held[tokens.owners, tokens.values % _NUM_BUCKETS] = 1
    return torch.from_numpy(held)
