"""The dev scores of a model in a few kilobytes, from which a threshold can be fitted later."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..errors import UserError
from .measures import Pool

_NUM_BINS, _NUM_THRESHOLDS = 96, 128


@dataclass(frozen=True)
class Distribution:
    """Histograms of a pool, and the counts at or above the thresholds worth trying."""

    auc: float
    edges: list[float]
    counts: dict[str, list[int]]  # for each part of the pool
    thresholds: list[float]  # rising; each is some positive's score, since no other can be the best
    above: dict[str, list[int]]
    level_share: float = 0.0  # of its query's level, that has been taken off each score
    levelled: "Distribution | None" = None  # the same with the best such share, if that is any

    @classmethod
    def of(cls, pool: Pool) -> Self:
        parts = {name: np.sort(scores[np.isfinite(scores)]) for name, scores in pool.parts.items()}
        edges = np.histogram_bin_edges(np.concatenate(list(parts.values())).astype(float), _NUM_BINS)
        shares = np.linspace(0, 1, _NUM_THRESHOLDS)
        tried = [
            np.quantile(parts[name], shares, method="lower") for name in ("positives", "retrieved") if len(parts[name])
        ]
        thresholds = np.unique(np.concatenate(tried))
        counts = {name: np.histogram(scores, edges)[0].tolist() for name, scores in parts.items()}
        above = {name: (len(scores) - np.searchsorted(scores, thresholds)).tolist() for name, scores in parts.items()}
        share = pool.best_share
        levelled = replace(cls.of(pool.levelled(share)), level_share=share) if share else None
        return cls(pool.auc, edges.tolist(), counts, thresholds.tolist(), above, levelled=levelled)

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        levelled = cls.load(stored["levelled"]) if stored.get("levelled") else None
        return replace(cls(**stored), levelled=levelled)

    def reaches(self, precision: float | None) -> bool:
        return self._precisions().max() >= (precision or 0)

    def threshold(self, precision: float | None = None) -> float:
        """The one with the best F1, or the lowest that reaches `precision`."""
        hits, false_alarms = np.array(self.above["retrieved"]), np.array(self.above["negatives"])
        if precision is None:
            return self.thresholds[np.argmax(hits / (hits + false_alarms + sum(self.counts["positives"])))]
        if not self.reaches(precision):
            most = max(own._precisions().max() for own in (self, self.levelled) if own)
            raise UserError(
                f"No threshold has a precision of {precision} on dev. Ask for {int(most * 100) / 100} or less."
            )
        return self.thresholds[np.argmax(self._precisions() >= precision)]

    def _precisions(self) -> np.ndarray:
        hits = np.array(self.above["retrieved"])
        return hits / np.maximum(1, hits + self.above["negatives"])
