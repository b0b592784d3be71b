"""A published generation of negatives: the inferencer's message to the trainer."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..data.ranking import Ranking
from ..storage.publish import Published
from ..storage.ragged import Ragged, load_array, save_array

DOUBTED = 0.5  # a weight below this counts as down-weighted


@dataclass(frozen=True)
class Generation:
    number: int  # 0 is BM25's
    source_step: int | None
    ranking: Ranking
    # Optional arrays with a row for each query:
    #   weights                         like `ranking.rows`: the confidence that each is truly irrelevant
    #   previous, neighbours            other lists to draw from, each with its own `_weights`
    #   streaks, surges, doubts         the history of the first few negatives; see inferencer/teachers/tracking.py
    #   candidates                      (no row for each query) the passages that a partial refresh re-encodes
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    promoted: Ragged | None = None  # passages that have turned out to be relevant, and now train as positives

    @classmethod
    def load(cls, published: Published) -> "Generation":
        folder, names = published.path, {name.removesuffix(".npy") for name in published.files}
        arrays = {
            name: load_array(folder, name)
            for name in names - {*Ranking.__dataclass_fields__, "promoted", "promoted.offsets"}
        }
        promoted = Ragged.load(folder, "promoted") if "promoted" in names else None
        return cls(published.meta["generation"], published.meta["source_step"], Ranking.load(folder), arrays, promoted)

    def save(self, folder: Path) -> None:
        self.ranking.save(folder)
        for name, array in self.arrays.items():
            save_array(folder, name, array)
        if self.promoted is not None:
            self.promoted.save(folder, "promoted")

    def take_over(self, before: "Generation", queries: np.ndarray, positives: Ragged) -> None:
        """Give these queries, which were not mined, what they had before."""
        for name in self.arrays.keys() & before.arrays.keys() - {"candidates"}:
            self.arrays[name][queries] = before.arrays[name][queries]
        places = positives.places_of(queries)
        for name, own in (("rows", queries), ("scores", queries), ("positive_scores", places)):
            getattr(self.ranking, name)[own] = getattr(before.ranking, name)[own]

    @property
    def num_bytes(self) -> int:
        return self.ranking.num_bytes + sum(array.nbytes for array in self.arrays.values())

    @property
    def weights(self) -> np.ndarray:
        return self.pool("mined")[1]

    def pool(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Rows and weights. A list that this generation lacks is stood in for by the mined one."""
        rows, weights = (
            (self.arrays[name], f"{name}_weights") if name in self.arrays else (self.ranking.rows, "weights")
        )
        return rows, self.arrays.get(weights, np.broadcast_to(np.float32(1), rows.shape))
