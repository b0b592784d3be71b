"""Which negatives a step trains on. Both services work it out from the settings, so they agree without talking."""

from dataclasses import dataclass
from typing import Any

from ..errors import UserError
from ..settings.schema import Settings


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """By itself, that of a run on BM25's or random negatives. The two ways of adopting mined ones follow."""

    steps: int
    every: int  # steps between checkpoints
    warm_start: int = 0
    patience: int | None = None
    metric: str = "nDCG@10"
    blends: bool = False  # the run ends by blending its best model with its start
    is_reproducible: bool = False  # nothing may depend on the clock

    @staticmethod
    def of(settings: Settings) -> "Schedule":
        train, mining = settings.train, settings.mining
        assert train.steps and train.checkpoint_every, "the settings of a prepared run are resolved"
        common: dict[str, Any] = {"steps": train.steps, "every": train.checkpoint_every, "patience": train.patience}
        common |= {"warm_start": train.warm_start_steps or 0, "metric": mining.metric}
        common |= {"is_reproducible": mining.is_reproducible, "blends": bool(train.blend)}
        if mining.source != "ance":
            return Schedule(**common)
        if mining.lag is None:
            return FreeAdoption(max_staleness=mining.max_staleness or 0, **common)
        return FixedLag(lag=mining.lag, **common)

    def check(self) -> None:
        if self.is_reproducible and self.patience:
            raise UserError(
                "A baseline never waits for scores, so it cannot stop early reproducibly. Leave out mining.lag."
            )

    def is_scheduled(self, step: int) -> bool:
        """Whether this step has a checkpoint, whatever happens."""
        return step % self.every == 0 or step == self.steps

    @property
    def first_steps(self) -> range:
        """Those that may train on generation 0."""
        return range(self.steps)

    def is_mined(self, step: int) -> bool:
        return False

    def may_train(self, step: int, source: int | None) -> bool:
        """Whether this step may use the negatives mined from checkpoint `source` (None: those of BM25)."""
        return True

    def may_adopt(self, step: int, source: int) -> bool:
        return False

    def staleness(self, step: int, source: int | None) -> int:
        return 0

    def oldest_source(self, step: int, source: int | None) -> int:
        return step

    def steps_served_by(self, source: int) -> range:
        """Every step that may train on the negatives mined from this checkpoint."""
        return range(0)

    def sources_due(self, step: int) -> range:
        """Earlier checkpoints whose very negatives are needed from this step on."""
        return range(0)

    def to_refresh(self, steps: list[int]) -> list[int]:
        """Of these checkpoints, the ones that the inferencer attends to, in order."""
        return steps[-1:]

    def to_resume_from(self, steps: list[int]) -> list[int]:
        """Of these checkpoints, the ones that must stay."""
        return steps[-2:]

    def is_awaited(self, step: int) -> bool:
        """Whether this checkpoint must stay until the inferencer has had it."""
        return False

    def generation_number(self, source: int, last: int) -> int:
        return last + 1

    def settled_before(self, source: int | None) -> int:
        """Early stopping may count the scores of steps before this one."""
        return self.steps

    @property
    def most_kept(self) -> int:
        """About the most checkpoints that stand at once."""
        return 4


@dataclass(frozen=True, kw_only=True)
class _Mining(Schedule):
    @property
    def first_source(self) -> int:
        return self.warm_start

    def check(self) -> None:
        if (first_use := self.steps_served_by(self.first_source).start) >= self.steps:
            raise UserError(
                f"The first mined negatives would be adopted at step {first_use}, but training ends at {self.steps}. "
                "Raise train.steps, or lower train.warm_start_steps, train.checkpoint_every or mining.lag."
            )

    def is_scheduled(self, step: int) -> bool:
        return super().is_scheduled(step) or step == self.first_source

    def is_mined(self, step: int) -> bool:
        return self.first_source <= step < self.steps

    def staleness(self, step: int, source: int | None) -> int:
        return max(0, step - max(source or 0, self.warm_start))

    def oldest_source(self, step: int, source: int | None) -> int:
        return min(step, self.first_source) if source is None else source


@dataclass(frozen=True, kw_only=True)
class FreeAdoption(_Mining):
    """The inferencer mines the newest checkpoint, and the trainer adopts whatever appears."""

    max_staleness: int

    @property
    def first_steps(self) -> range:
        """Nine in ten steps after the warm start train on mined negatives, however slow the inferencer."""
        return range(self.warm_start + min((self.steps - self.warm_start) // 10, self.max_staleness + 1))

    def may_train(self, step: int, source: int | None) -> bool:
        is_overdue = source is None and step >= self.first_steps.stop
        return not is_overdue and self.staleness(step, source) <= self.max_staleness

    def may_adopt(self, step: int, source: int) -> bool:
        return True

    def steps_served_by(self, source: int) -> range:
        return range(source, source + self.max_staleness + 1)

    @property
    def most_kept(self) -> int:
        return 4 + self.max_staleness // self.every


@dataclass(frozen=True, kw_only=True)
class FixedLag(_Mining):
    """Every scheduled checkpoint is mined, and its negatives are adopted exactly `lag` checkpoints later."""

    lag: int
    is_reproducible: bool = True

    @property
    def first_source(self) -> int:
        return -(-self.warm_start // self.every) * self.every

    @property
    def first_steps(self) -> range:
        return range(self.first_source + self.lag * self.every)

    def source_at(self, step: int) -> int | None:
        source = (step // self.every - self.lag) * self.every
        return source if source >= self.first_source else None

    def is_mined(self, step: int) -> bool:
        return super().is_mined(step) and step % self.every == 0

    def may_train(self, step: int, source: int | None) -> bool:
        return source == self.source_at(step)

    def may_adopt(self, step: int, source: int) -> bool:
        return self.may_train(step, source)

    def steps_served_by(self, source: int) -> range:
        return range(source + self.lag * self.every, source + (self.lag + 1) * self.every)

    def sources_due(self, step: int) -> range:
        return range(self.source_at(step) or self.first_source, step if step < self.steps else 0, self.every)

    def to_refresh(self, steps: list[int]) -> list[int]:
        return list(filter(self.is_scheduled, steps))

    def to_resume_from(self, steps: list[int]) -> list[int]:
        return [step for step in steps if step % self.every == 0][-self.lag - 2 :]

    def is_awaited(self, step: int) -> bool:
        return step > 0 and self.is_scheduled(step)

    def generation_number(self, source: int, last: int) -> int:
        return (source - self.first_source) // self.every + 1

    def settled_before(self, source: int | None) -> int:
        return source or 0

    @property
    def most_kept(self) -> int:
        return 2 * self.lag + 4
