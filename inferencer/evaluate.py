"""Scoring a model on judged queries."""

from torch import Tensor

from ..shared.data.store import Corpus, Split
from ..shared.metrics import AUC_DEPTH, DEPTH
from .retrieve import Search


def evaluation_search(vectors: Tensor, split: Split, corpus: Corpus) -> Search:
    """Deep enough for every metric: the AUC needs its negatives beyond all the positives."""
    depth = max(DEPTH, AUC_DEPTH + int(split.positives.lengths.max()))
    return Search.of_split(vectors, split, corpus, depth, negatives_only=False)
