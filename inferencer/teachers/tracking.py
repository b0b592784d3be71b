"""What has become of the hardest negatives from one generation to the next: for suspects, and for the report."""

from typing import Any

import numpy as np

from ...shared.data.ranking import NOTHING
from ...shared.data.store import Split
from ...shared.run.generation import DOUBTED, Generation
from ...shared.storage.pairs import carried_over

TRACKED = 20  # the first negatives of each list
_NUM_EXAMPLES = 6


def track(now: Generation, before: Generation | None, train: Split, temperature: float) -> dict[str, np.ndarray]:
    """For each tracked negative:

    - streaks: generations in a row in which it has outranked every positive,
    - surges: the rise of its softmax share, which is its gradient, since the last generation,
    - doubts: generations in a row in which it has been down-weighted.
    """
    rows, (gaps, shares) = now.ranking.rows[:, :TRACKED], _gaps_and_shares(now, train, temperature)
    old: dict[str, Any] = {"streaks": 0, "doubts": 0, "shares": shares}
    if before:
        values = {**before.arrays, "shares": _gaps_and_shares(before, train, temperature)[1]}
        old = {name: carried_over(rows, before.ranking.rows[:, :TRACKED], values[name], 0) for name in old}
    return {
        "streaks": (np.minimum(old["streaks"] + 1, 255) * (gaps > 0)).astype(np.uint8),
        "surges": np.maximum(shares - old["shares"], 0).astype(np.float16),
        "doubts": (
            np.minimum(old["doubts"] + 1, 255) * (now.weights[:, :TRACKED] < DOUBTED) * (rows != NOTHING)
        ).astype(np.uint8),
    }


def summarise(now: Generation, before: Generation | None, train: Split, temperature: float) -> dict[str, Any]:
    mined = np.flatnonzero(now.ranking.rows[:, 0] != NOTHING)
    if not len(mined):
        return {}
    rows, weights = now.ranking.rows[:, :TRACKED], now.weights[:, :TRACKED].astype(np.float32)
    is_listed, (gaps, shares) = rows != NOTHING, _gaps_and_shares(now, train, temperature)
    examples = mined[np.linspace(0, len(mined) - 1, _NUM_EXAMPLES).astype(int)]
    summary = {
        "outranked": float((gaps[mined, 0] > 0).mean()),
        "hardness": float(shares[mined].sum(1).mean()),
        "weights": np.histogram(weights[is_listed], 10, (0, 1))[0].tolist(),
        "down_weighted": float((weights[is_listed] < DOUBTED).mean()),
        "promoted": 0 if now.promoted is None else len(now.promoted.values),
        "examples": {
            int(query): [rows[query, :3].tolist(), weights[query, :3].round(2).tolist()] for query in examples
        },
    }
    if before:
        old = carried_over(rows, before.ranking.rows[:, :TRACKED], before.weights[:, :TRACKED], np.nan)
        is_comparable = is_listed & (before.ranking.rows[:, :1] != NOTHING)
        summary["turnover"] = float(np.isnan(old[is_comparable]).mean()) if is_comparable.any() else None
        summary["reprieved"] = int(((old < DOUBTED) & (weights >= DOUBTED) & is_listed).sum())
    return summary


def _gaps_and_shares(generation: Generation, train: Split, temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """Each tracked negative's lead over the best positive, and its share of a softmax over all of these."""
    best = np.maximum.reduceat(generation.ranking.positive_scores, train.positives.offsets[:-1])
    gaps = (generation.ranking.scores[:, :TRACKED] - np.nan_to_num(best, neginf=0)[:, None]) / temperature
    highest = np.maximum(gaps[:, :1], 0)
    powers = np.exp(gaps - highest)
    return gaps, powers / (np.exp(-highest) + powers.sum(1, keepdims=True))
