"""One threshold for all queries, and scores as probabilities.

Both come from a pool, as the AUC does: every positive, and each query's 500 best non-positives. A positive that
ranks below those counts as missed at any threshold. Its rivals are not in the pool, so otherwise the lowest threshold
would win it for nothing.
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..errors import Damaged
from ..logistic import fit_logistic, sigmoid
from ..settings.schema import ModelSettings
from ..storage.publish import check_format
from .distribution import Distribution
from .levels import level_of
from .measures import Pool

FILE = "calibration.json"


@dataclass(frozen=True)
class Calibration:
    threshold: float
    slope: float
    intercept: float
    dev: Distribution
    levelled: "Calibration | None" = None  # for scores less a share of their query's level; if there is one, it decides

    @classmethod
    def fit(cls, dev: Distribution, precision: float | None = None) -> Self:
        """Platt scaling, on the histograms. If only levelled scores reach the precision, no plain one passes."""
        edges = np.array(dev.edges)
        middle, width = edges.mean(), np.ptp(edges)
        features = np.column_stack([((edges[1:] + edges[:-1]) / 2 - middle) / width, np.ones(len(edges) - 1)])
        slope, intercept = fit_logistic(
            features, np.array(dev.counts["retrieved"]), np.array(dev.counts["negatives"]), np.zeros(2), 1e-3
        )
        levelled = cls.fit(dev.levelled, precision) if dev.levelled and dev.levelled.reaches(precision) else None
        threshold = edges[-1] + width if levelled and not dev.reaches(precision) else dev.threshold(precision)
        mapping = float(slope / width), float(intercept - slope * middle / width)
        return cls(float(threshold), *mapping, replace(dev, levelled=None), levelled)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        def parsed(own: dict[str, Any]) -> Self:
            levelled = own.get("levelled") and parsed(own["levelled"])
            return cls(**own | {"dev": Distribution.load(own["dev"]), "levelled": levelled})

        if not (folder / FILE).is_file():
            return None
        try:
            stored = json.loads((folder / FILE).read_bytes())
            check_format(stored.pop("format"), folder / FILE)
            return parsed(stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Damaged(f"{folder / FILE} is damaged") from None

    @classmethod
    def of(cls, model: ModelSettings) -> Self | None:
        """An export's, unless settings make another model of it."""
        is_as_saved = not model.model_dump(exclude_none=True, exclude={"name"})
        return cls.load(Path(model.name)) if model.name and is_as_saved else None

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps({"format": 2, **asdict(self)}))

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * np.asarray(scores, float) + self.intercept)

    def judge(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each of one query's hits passes, and its probability. There must be ten, if the corpus has them."""
        own = self.levelled or self
        scores = scores - own.dev.level_share * level_of(scores[None])
        return scores >= own.threshold, own.probability(scores)

    def check(self, pool: Pool) -> dict[str, float]:
        """How the threshold and the probabilities hold on other queries."""
        if self.levelled:
            return self.levelled.check(pool.levelled(self.levelled.dev.level_share))
        positives, found = pool.positives, (pool.retrieved, pool.negatives)
        hits, false_alarms = (int((scores >= self.threshold).sum()) for scores in found)
        expected = self.probability(np.concatenate(found))
        bins = np.minimum((expected * 10).astype(int), 9)
        misses = np.bincount(bins, expected - (np.arange(len(expected)) < len(pool.retrieved)), 10)
        return {
            "calibrated AUC": pool.auc,
            "level share": self.dev.level_share,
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
