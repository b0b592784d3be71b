"""Which passages a step trains on. A batch follows from the seed, the step and the adopted generation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..shared.answers import contains_answer, has_answers
from ..shared.generation import Generation
from ..shared.prepared import Prepared
from ..shared.ranking import NOTHING
from ..shared.schedule import queries_at
from ..shared.settings import Settings


@dataclass(frozen=True)
class Examples:
    queries: np.ndarray  # [B] rows of the training split
    passages: np.ndarray  # [P] rows of the corpus, each text once
    positives: np.ndarray  # [B] places in `passages`
    weights: np.ndarray  # [B, P] how far each passage counts as each query's negative; 0 masks it


def by_rank(scores: np.ndarray) -> np.ndarray:
    """The odds of rank floor((depth + 1) ** u) for a uniform u: every doubling of the rank is as likely."""
    return np.broadcast_to(np.log1p(1 / np.arange(1, scores.shape[1] + 1)), scores.shape)


def uniform(scores: np.ndarray) -> np.ndarray:
    return np.ones(scores.shape)


DRAWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"rank": by_rank, "uniform": uniform}


def draw_examples(data: Prepared, generation: Generation, settings: Settings, step: int) -> Examples:
    rng = np.random.default_rng([settings.seed, 1, step])
    queries = queries_at(settings, step, len(data.train))
    known = data.train.positives
    positives = known.values[known.offsets[queries] + rng.integers(known.lengths_of(queries))]

    # Random passages are the `random` baseline, and stand in wherever a query's list is too short.
    negatives = rng.choice(data.corpus.distinct, (len(queries), settings.train.negatives))
    if settings.mining.source != "random":
        pool = generation.ranking.rows[queries]
        odds = DRAWS[settings.train.draw](generation.ranking.scores[queries]) * (pool != NOTHING)
        places = _without_replacement(odds, settings.train.negatives, rng)
        drawn = np.take_along_axis(pool, places, 1)
        np.copyto(negatives[:, : drawn.shape[1]], drawn, where=drawn != NOTHING)

    rows = data.corpus.originals[np.column_stack([positives, negatives])]
    passages, places = np.unique(rows, return_inverse=True)
    weights = np.full((len(queries), len(passages)), settings.train.loss != "pairwise", np.float32)
    np.put_along_axis(weights, places[:, 1:], 1, 1)
    weights[data.train.excluded.take(queries).contains(passages[None, :])] = 0
    if has_answers(data.train):
        weights[contains_answer(data.train, queries, data.corpus, np.broadcast_to(passages, weights.shape))] = 0
    return Examples(queries, passages, places[:, 0], weights)


def _without_replacement(odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The first `count` finishers of a race in which each place's speed is its odds."""
    return np.argsort(-odds / rng.exponential(size=odds.shape), axis=1)[:, :count]
