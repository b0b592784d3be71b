"""Who does what at which step. Both services work it out from the settings, so they agree without talking."""

import functools
from dataclasses import dataclass

import numpy as np

from .errors import UserError
from .settings import Settings


@dataclass(frozen=True)
class Schedule:
    steps: int
    every: int
    warm_start: int
    max_staleness: int
    mining: bool
    lag: int | None

    @classmethod
    def of(cls, settings: Settings) -> "Schedule":
        train, mining = settings.train, settings.mining
        assert train.steps and train.checkpoint_every, "the settings of a prepared run are resolved"
        is_ance = mining.source == "ance"
        warm_start, lag = train.warm_start_steps or 0, mining.lag if is_ance else None
        return cls(train.steps, train.checkpoint_every, warm_start, mining.max_staleness or 0, is_ance, lag)

    def check(self) -> None:
        first_use = self.first_source + (self.lag or 0) * self.every
        if self.mining and first_use >= self.steps:
            raise UserError(
                f"The first mined negatives would be adopted at step {first_use}, but training ends at {self.steps}. "
                "Raise train.steps, or lower train.warm_start_steps, train.checkpoint_every or mining.lag."
            )

    @property
    def first_source(self) -> int:
        """The first checkpoint that is mined."""
        return self.warm_start if self.lag is None else -(-self.warm_start // self.every) * self.every

    def is_scheduled(self, step: int) -> bool:
        return step % self.every == 0 or step == self.steps or (self.mining and step == self.first_source)

    def is_mined(self, step: int) -> bool:
        return self.mining and self.first_source <= step < self.steps and (self.lag is None or step % self.every == 0)

    def source_at(self, step: int) -> int | None:
        """With a lag: the checkpoint whose negatives this step trains on, or None while it is still BM25's."""
        assert self.lag is not None
        source = (step // self.every - self.lag) * self.every
        return source if source >= self.first_source else None

    def staleness(self, step: int, source: int | None) -> int:
        return max(0, step - max(source or 0, self.warm_start)) if self.mining else 0

    def may_train(self, step: int, source: int | None) -> bool:
        """Whether this step may use the negatives mined from checkpoint `source` (None: those of BM25)."""
        if not self.mining:
            return True
        if self.lag is not None:
            return source == self.source_at(step)
        overdue = source is None and step >= (self.warm_start + self.steps) // 2
        return not overdue and self.staleness(step, source) <= self.max_staleness

    def steps_served_by(self, source: int) -> range:
        """Every step that may train on the negatives mined from this checkpoint."""
        if self.lag is None:
            return range(source, source + self.max_staleness + 1)
        return range(source + self.lag * self.every, source + (self.lag + 1) * self.every)


def queries_at(settings: Settings, step: int, num_queries: int) -> np.ndarray:
    """The training queries of a step: the next few of an endless series of shuffled epochs."""
    size = min(settings.train.batch_size, num_queries)
    epoch, start = divmod(step * size, num_queries)
    rows = _shuffled(settings.seed, epoch, num_queries)[start : start + size]
    if len(rows) < size:
        rows = np.concatenate([rows, _shuffled(settings.seed, epoch + 1, num_queries)[: size - len(rows)]])
    return rows


@functools.lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, num_queries: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(num_queries)
