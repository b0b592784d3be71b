"""One threshold for all queries, and scores as probabilities.

Both come from a pool, as the AUC does: every positive, and each query's 500 best non-positives.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from .errors import UserError
from .logistic import fit_logistic, sigmoid
from .metrics import Pool, pooled_auc
from .run.publish import FORMAT, check_format

FILE = "calibration.json"
_NUM_BINS, _NUM_THRESHOLDS = 96, 128


@dataclass(frozen=True)
class Distribution:
    """A pool in a few kilobytes: two histograms, and the counts at or above the thresholds worth trying."""

    auc: float
    edges: list[float]
    positives: list[int]
    negatives: list[int]
    thresholds: list[float]  # rising; each is some positive's score, since no other can be the best
    positives_above: list[int]
    negatives_above: list[int]

    @classmethod
    def of(cls, pool: Pool) -> Self:
        positives, negatives = (np.sort(scores[np.isfinite(scores)]) for scores in pool)
        edges = np.histogram_bin_edges(np.concatenate([positives, negatives]).astype(float), _NUM_BINS)
        thresholds = np.unique(np.quantile(positives, np.linspace(0, 1, _NUM_THRESHOLDS), method="lower"))
        counts = [np.histogram(scores, edges)[0].tolist() for scores in (positives, negatives)]
        above = [(len(scores) - np.searchsorted(scores, thresholds)).tolist() for scores in (positives, negatives)]
        return cls(pooled_auc(*pool), edges.tolist(), counts[0], counts[1], thresholds.tolist(), above[0], above[1])

    def threshold(self, precision: float | None = None) -> float:
        """The one with the best F1, or the lowest that reaches `precision`."""
        hits, false_alarms = np.array(self.positives_above), np.array(self.negatives_above)
        if precision is None:
            return self.thresholds[np.argmax(hits / (hits + false_alarms + sum(self.positives)))]
        reached = hits / (hits + false_alarms)
        if reached.max() < precision:
            raise UserError(
                f"No threshold has a precision of {precision} on dev. Ask for {int(reached.max() * 100) / 100} or less."
            )
        return self.thresholds[np.argmax(reached >= precision)]


@dataclass(frozen=True)
class Calibration:
    threshold: float
    slope: float
    intercept: float
    dev: Distribution

    @classmethod
    def fit(cls, dev: Distribution, precision: float | None = None) -> Self:
        """Platt scaling, on the histograms."""
        edges = np.array(dev.edges)
        middle, width = edges.mean(), np.ptp(edges)
        features = np.column_stack([((edges[1:] + edges[:-1]) / 2 - middle) / width, np.ones(len(edges) - 1)])
        slope, intercept = fit_logistic(features, np.array(dev.positives), np.array(dev.negatives), np.zeros(2), 1e-3)
        return cls(dev.threshold(precision), float(slope / width), float(intercept - slope * middle / width), dev)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / FILE).is_file():
            return None
        stored = json.loads((folder / FILE).read_bytes())
        check_format(stored.pop("format"), folder / FILE)
        return cls(**stored | {"dev": Distribution(**stored["dev"])})

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps({"format": FORMAT, **asdict(self)}))

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * np.asarray(scores, float) + self.intercept)

    def check(self, pool: Pool) -> dict[str, float]:
        """How the threshold and the probabilities hold on other queries."""
        positives = pool[0]
        hits, false_alarms = (int((scores >= self.threshold).sum()) for scores in pool)
        expected = self.probability(np.concatenate(pool))
        bins = np.minimum((expected * 10).astype(int), 9)
        misses = np.bincount(bins, expected - (np.arange(len(expected)) < len(positives)), 10)
        return {
            "threshold": self.threshold,
            "precision": hits / max(1, hits + false_alarms),
            "recall": hits / len(positives),
            "F1": 2 * hits / (hits + false_alarms + len(positives)),
            # Over pairs given 0.1 or more: the many near 0 would make any model look well calibrated.
            "calibration error": float(np.abs(misses[1:]).sum() / max(1, (bins > 0).sum())),
        }

    def drift(self, pool: Pool) -> dict[str, float]:
        """The change of AUC since export, and the Kolmogorov-Smirnov distance of each distribution from then."""
        found = {"AUC at export": self.dev.auc, "AUC change": pooled_auc(*pool) - self.dev.auc}
        for name, scores, counts in zip(
            ("positives", "negatives"), pool, (self.dev.positives, self.dev.negatives), strict=True
        ):
            now = np.searchsorted(np.sort(scores), self.dev.edges[1:-1]) / max(1, len(scores))
            found[f"shift of {name}"] = float(np.abs(now - np.cumsum(counts)[:-1] / max(1, sum(counts))).max())
        return found
