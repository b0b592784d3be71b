"""The order of the training queries. The inferencer works it out too, to mine only those that will come up."""

import functools

import numpy as np

from ..settings.schema import Settings

SEEN = "seen"  # in a checkpoint: the queries that groups have taken in its epoch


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


def turns_from(settings: Settings, step: int, num_queries: int) -> np.ndarray:
    """For each query, about how many others come up before it from this step on."""
    epoch, start = divmod(step * min(settings.train.queries_a_step, num_queries), num_queries)
    return (np.argsort(epoch_order(settings.seed, epoch, num_queries)) - start) % num_queries


def queries_within(settings: Settings, steps: range, num_queries: int) -> np.ndarray:
    """Those that come up in these steps without groups, or that start a group in them."""
    if len(steps) * settings.train.queries_a_step >= 2 * num_queries:
        return np.arange(num_queries)
    return np.unique(np.array([queries_at(settings, step, num_queries) for step in steps], int))


def queries_left(settings: Settings, source: int, stop: int, seen: np.ndarray) -> np.ndarray:
    """With groups: those that can come up between the checkpoint that has `seen` and step `stop`.

    The last of those steps may run over into a new epoch, and then does without some lists.
    """
    size = min(settings.train.queries_a_step, len(seen))
    epoch, place = divmod(source * size, len(seen))
    return np.flatnonzero(~seen) if place and (stop - 1) * size // len(seen) == epoch else np.arange(len(seen))
