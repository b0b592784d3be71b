"""One threshold for all queries, and scores as probabilities.

Both come from a pool, as the AUC does: every positive, and each query's 500 best non-positives. A positive that
ranks below those counts as missed at any threshold. Its rivals are not in the pool, so otherwise the lowest threshold
would win it for nothing.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import Damaged, UserError
from ..logistic import fit_logistic, sigmoid
from ..settings.schema import ModelSettings
from ..storage.publish import check_format
from .measures import Pool

FILE = "calibration.json"
_NUM_BINS, _NUM_THRESHOLDS = 96, 128


@dataclass(frozen=True)
class Distribution:
    """A pool in a few kilobytes: histograms, and the counts at or above the thresholds worth trying."""

    auc: float
    edges: list[float]
    counts: dict[str, list[int]]  # for each part of the pool
    thresholds: list[float]  # rising; each is some positive's score, since no other can be the best
    above: dict[str, list[int]]

    @classmethod
    def of(cls, pool: Pool) -> Self:
        parts = {name: np.sort(scores[np.isfinite(scores)]) for name, scores in pool._asdict().items()}
        edges = np.histogram_bin_edges(np.concatenate(list(parts.values())).astype(float), _NUM_BINS)
        shares = np.linspace(0, 1, _NUM_THRESHOLDS)
        tried = [
            np.quantile(parts[name], shares, method="lower") for name in ("positives", "retrieved") if len(parts[name])
        ]
        thresholds = np.unique(np.concatenate(tried))
        counts = {name: np.histogram(scores, edges)[0].tolist() for name, scores in parts.items()}
        above = {name: (len(scores) - np.searchsorted(scores, thresholds)).tolist() for name, scores in parts.items()}
        return cls(pool.auc, edges.tolist(), counts, thresholds.tolist(), above)

    def threshold(self, precision: float | None = None) -> float:
        """The one with the best F1, or the lowest that reaches `precision`."""
        hits, false_alarms = np.array(self.above["retrieved"]), np.array(self.above["negatives"])
        if precision is None:
            return self.thresholds[np.argmax(hits / (hits + false_alarms + sum(self.counts["positives"])))]
        reached = hits / np.maximum(1, hits + false_alarms)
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
        slope, intercept = fit_logistic(
            features, np.array(dev.counts["retrieved"]), np.array(dev.counts["negatives"]), np.zeros(2), 1e-3
        )
        return cls(dev.threshold(precision), float(slope / width), float(intercept - slope * middle / width), dev)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / FILE).is_file():
            return None
        try:
            stored = json.loads((folder / FILE).read_bytes())
            check_format(stored.pop("format"), folder / FILE)
            return cls(**stored | {"dev": Distribution(**stored["dev"])})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Damaged(f"{folder / FILE} is damaged") from None

    @classmethod
    def of(cls, model: ModelSettings) -> Self | None:
        """An export's, unless settings make another model of it."""
        is_as_saved = not model.model_dump(exclude_none=True, exclude={"name"})
        return cls.load(Path(model.name)) if model.name and is_as_saved else None

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps({"format": 1, **asdict(self)}))

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * np.asarray(scores, float) + self.intercept)

    def check(self, pool: Pool) -> dict[str, float]:
        """How the threshold and the probabilities hold on other queries."""
        positives, found = pool.positives, (pool.retrieved, pool.negatives)
        hits, false_alarms = (int((scores >= self.threshold).sum()) for scores in found)
        expected = self.probability(np.concatenate(found))
        bins = np.minimum((expected * 10).astype(int), 9)
        misses = np.bincount(bins, expected - (np.arange(len(expected)) < len(pool.retrieved)), 10)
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
        found = {"AUC at export": self.dev.auc, "AUC change": pool.auc - self.dev.auc}
        for name in ("positives", "negatives"):
            scores, counts = getattr(pool, name), self.dev.counts[name]
            now = np.searchsorted(np.sort(scores), self.dev.edges[1:-1]) / max(1, len(scores))
            found[f"shift of {name}"] = float(np.abs(now - np.cumsum(counts)[:-1] / max(1, sum(counts))).max())
        return found
