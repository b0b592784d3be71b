"""The ways of drawing a negative. Each gives the odds of every place in some queries' lists."""

from collections.abc import Callable

import numpy as np

from ...shared.settings.schema import Settings

# gaps [queries, places]: each negative's score less its positive's, over the temperature
Draw = Callable[[np.ndarray], np.ndarray]

SIMANS_SHARPNESS = 0.5
_QUERIES_TO_DRAW = 20_000


def by_rank(gaps: np.ndarray) -> np.ndarray:
    """The odds of rank floor((depth + 1) ** u) for a uniform u: every doubling of the rank is as likely."""
    return np.broadcast_to(np.log1p(1 / np.arange(1, gaps.shape[1] + 1)), gaps.shape)


def uniform(gaps: np.ndarray) -> np.ndarray:
    return np.ones(gaps.shape)


def simans(gaps: np.ndarray) -> np.ndarray:
    """Negatives that score about as the positive does: lower ones are too easy, and higher ones are likely false."""
    distances = np.minimum(gaps.astype(float) ** 2, 1e12)
    return np.exp(-np.minimum(SIMANS_SHARPNESS * (distances - distances.min(1, keepdims=True)), 200))


DRAWS: dict[str, Draw] = {"rank": by_rank, "uniform": uniform, "simans": simans}


def damp_repeats(odds: np.ndarray, rows: np.ndarray, recent: np.ndarray, damping: float) -> np.ndarray:
    """`recent` [queries, n] holds what each query drew last time."""
    return np.where((rows[:, :, None] == recent[:, None, :]).any(2), odds * (1 - damping), odds)


def most_confident(weights: np.ndarray) -> np.ndarray:
    """The quarter of each list that is surest to be irrelevant; it stands in where no negative is verified."""
    return weights >= np.quantile(weights, 0.75, axis=1, keepdims=True)


def verified_share(settings: Settings, epoch: float, is_warm_start: bool) -> float:
    """The curriculum: verified negatives only, then fewer and fewer, then none. Without one, half the warm start."""
    first, blend = settings.denoise.verified_epochs, settings.denoise.blend_epochs
    if not first and not blend:
        return 0.5 * is_warm_start
    return 1.0 if epoch < first else max(0.0, 1 - (epoch - first) / blend) if blend else 0.0


def drawn_share(out_of_reach: float, num_queries: int) -> float:
    """How often a query in a group also draws a negative, from the share of hard negatives that groups cannot reach.

    Where those are few, they are the passages that new queries will ask for, and the model would learn to shun them.
    Where the queries are few, it would learn their negatives by heart.
    """
    return min(1.0, max(0.0, (out_of_reach - 0.75) / 0.2)) * min(1.0, num_queries / _QUERIES_TO_DRAW)


def without_replacement(odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The first `count` finishers of a race in which each place's speed is its odds."""
    return np.argsort(-odds / rng.exponential(size=odds.shape), axis=1)[:, :count]
