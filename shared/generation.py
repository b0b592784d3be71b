"""A published generation of negatives: the inferencer's message to the trainer."""

from dataclasses import dataclass

import numpy as np

from .data.ragged import load_array
from .ranking import Ranking
from .run.publish import Published


@dataclass(frozen=True)
class Generation:
    number: int  # 0 is BM25's
    source_step: int | None
    ranking: Ranking
    weights: np.ndarray  # like `ranking.rows`: the confidence that each is truly irrelevant

    @classmethod
    def load(cls, published: Published) -> "Generation":
        ranking = Ranking.load(published.path)
        if "weights.npy" in published.files:
            weights = load_array(published.path, "weights")
        else:
            weights = np.broadcast_to(np.float32(1), ranking.rows.shape)
        return cls(published.meta["generation"], published.meta["source_step"], ranking, weights)
