"""A run at one moment, as plain typed values. `history.py` reads it from the directory, and `policy.py` decides by it.

Each checkpoint names its ancestors by digest, so the newest one defines the run's lineage. Whatever was mined or scored
from a checkpoint outside that lineage was rolled back, and is void.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from .schedule import Schedule

ORIGINAL = "original"  # stands for the digest of the untouched starting model
BLEND = "blend of "  # before a checkpoint's digest, stands for its blend with the start


@dataclass(frozen=True)
class Checkpoint:
    step: int
    oldest_source: int  # the earliest checkpoint whose negatives a trainer that resumes here may need
    digest: str = ""
    ancestors: list[str] = field(default_factory=list)
    stopped_early: list[int | None] | None = None  # the steps and the patience under which it did
    adoptions: list[tuple[int, int]] = field(default_factory=list)  # each generation so far, and its first step
    seconds_per_step: float | None = None
    is_damaged: bool = False


@dataclass(frozen=True)
class Mined:
    generation: int
    source_step: int
    source_digest: str
    is_damaged: bool = False


class Blend(NamedTuple):
    """The shares of training's change that a model keeps."""

    words: float  # in the word embeddings
    rest: float


@dataclass(frozen=True)
class Score:
    """A model on the dev queries."""

    metrics: dict[str, float]
    approximate: bool  # from the mining vectors; otherwise as the model would be served
    standing: float | None = None  # the deciding metric at the length that training uses
    max_tokens: int | None = None  # that length, if the model does better at it than at its own
    blend: Blend | None = None
    noise: float = 0.0  # a lead that so few queries could give another step by chance


@dataclass(frozen=True)
class Result:
    """What came of one of the inferencer's tasks."""

    source_step: int
    source_digest: str
    score: Score | None  # a partial refresh has none
    generation: int | None = None
    began: float = 0.0
    seconds: float = 0.0
    passages: int = 0
    arithmetic: str = "fp32"
    overlap: float | None = 1.0
    hardness: float | None = None

    def then(self, later: "Result") -> "Result":
        """Two results of one checkpoint as one: the better score, and the refresh that mined."""
        old, new = self.score, later.score
        if old and new and new.approximate and not old.approximate:
            old, new = new, old
        if old and new and new.standing is None:
            new = replace(new, standing=old.standing)
        return replace(later if later.generation else self, score=new or old)


@dataclass(frozen=True)
class Kept:
    """A model in `best/`."""

    source_step: int
    source_digest: str
    score: Score


@dataclass(frozen=True)
class RunState:
    schedule: Schedule
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)  # by step, rising
    has_unreadable_checkpoint: bool = False
    all_generations: dict[int, Mined] = field(default_factory=dict)  # by number, rising; void ones too
    all_results: dict[str, Result] = field(default_factory=dict)  # by source digest; void ones too
    published_best: list[Kept] = field(default_factory=list)
    # The untouched starting model is step 0 itself, or a model apart, or lost to a run of format 1.
    original: Literal["step 0", "apart", "unknown"] = "step 0"
    held: Checkpoint | None = None  # the one that the inferencer was last working on

    @property
    def newest(self) -> Checkpoint | None:
        return next(reversed(self.checkpoints.values()), None)

    @cached_property
    def lineage(self) -> list[str]:
        return [*self.newest.ancestors, self.newest.digest] if self.newest else []

    @cached_property
    def generations(self) -> dict[int, Mined]:
        """Those that can be used, by source step."""
        lineage = set(self.lineage)
        usable = (own for own in self.all_generations.values() if own.source_digest in lineage and not own.is_damaged)
        return {own.source_step: own for own in sorted(usable, key=lambda own: own.source_step)}

    @cached_property
    def results(self) -> dict[int, Result]:
        """Those of the lineage, by step."""
        return {own.source_step: own for digest in self.lineage if (own := self.all_results.get(digest))}

    def score(self, step: int) -> Score | None:
        return self.results[step].score if step in self.results else None

    @cached_property
    def kept(self) -> list[Kept]:
        """With their latest scores."""
        results = (self.all_results.get(model.source_digest) for model in self.published_best)
        return [
            replace(model, score=result.score) if result and result.score else model
            for model, result in zip(self.published_best, results, strict=True)
        ]

    @property
    def baseline(self) -> Score | None:
        """The score of the starting model, as its owner would run it."""
        result = self.results.get(0) if self.original == "step 0" else self.all_results.get(ORIGINAL)
        return result.score if result and result.score and not result.score.approximate else None
