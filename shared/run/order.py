"""The order of the training queries. The inferencer works it out too, to mine only those that will come up."""

import functools

import numpy as np

from ..settings.schema import Settings


@functools.lru_cache(maxsize=2)
def epoch_order(seed: int, epoch: int, num_queries: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(num_queries)


def queries_at(settings: Settings, step: int, num_queries: int) -> np.ndarray:
    """Without groups: the next few of an endless series of shuffled epochs."""
    size = min(settings.train.queries_a_step, num_queries)
    epoch, start = divmod(step * size, num_queries)
    rows = epoch_order(settings.seed, epoch, num_queries)[start : start + size]
    if len(rows) < size:
        rows = np.concatenate([rows, epoch_order(settings.seed, epoch + 1, num_queries)[: size - len(rows)]])
    return rows


def reach_of_groups(settings: Settings) -> int | None:
    """How far ahead in its epoch a group may take a query from, if only the next queries are mined."""
    train = settings.train
    return (train.checkpoint_every or 1) * train.queries_a_step if settings.mining.queries == "next" else None


def queries_within(settings: Settings, steps: range, num_queries: int) -> np.ndarray:
    """Those to mine for these steps. Groups move a query by no more than their reach."""
    if (reach := reach_of_groups(settings)) is None:
        return np.arange(num_queries)
    size = settings.train.queries_a_step
    slack = reach // size if settings.train.is_grouped else 0
    steps = range(max(0, steps.start - slack), steps.stop + slack)
    if len(steps) * size >= 2 * num_queries:
        return np.arange(num_queries)
    return np.unique([queries_at(settings, step, num_queries) for step in steps])
