"""A data set as the services see it: memory-mapped arrays, with passages known by their row."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import UserError
from .ragged import Ragged, Strings, load_array


@dataclass(frozen=True)
class Corpus:
    ids: Strings
    texts: Strings
    images: Strings  # the path of each one's picture, or nothing
    originals: np.ndarray  # for each row, the first row with the same text

    @classmethod
    def load(cls, folder: Path) -> Self:
        ids, texts, images = (Strings.load(folder, f"corpus.{name}") for name in ("ids", "texts", "images"))
        return cls(ids, texts, images, load_array(folder, "corpus.originals"))

    def __len__(self) -> int:
        return len(self.ids)

    def originals_of(self, ids: list[str]) -> np.ndarray:
        """-1 for an id that the corpus lacks."""
        rows = self.ids.find(ids)
        return np.where(rows < 0, -1, self.originals[rows])

    @cached_property
    def distinct(self) -> np.ndarray:
        """One row for each different text. Only these are encoded and searched."""
        return np.flatnonzero(self.originals == np.arange(len(self)))

    @cached_property
    def copies(self) -> Ragged:
        """For an original row, every row with its text."""
        counts = np.bincount(self.originals, minlength=len(self))
        return Ragged.from_lengths(np.argsort(self.originals, kind="stable").astype(np.int32), counts)


@dataclass(frozen=True)
class Split:
    """Queries and their judgments. Every field but `judged_ids` has a row for each query."""

    ids: Strings
    texts: Strings
    answers: Strings  # one a line; only DPR's data has them
    grades: Ragged  # every judgment, even of passages that the corpus lacks: trec_eval counts those
    judged_ids: Strings  # the passage of each value of `grades`
    positives: Ragged  # rows judged relevant
    verified: Ragged  # rows judged not relevant, or supplied as negatives
    excluded: Ragged  # original rows that must never be this query's negatives

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        return cls(*(field.type.load(folder, f"{name}.{field.name}") for field in fields(cls)))  # type: ignore

    def save(self, folder: Path, name: str) -> None:
        for field in fields(self):
            getattr(self, field.name).save(folder, f"{name}.{field.name}")

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def qrels(self) -> dict[str, dict[str, int]]:
        passages = iter(self.judged_ids)
        return {
            query: {next(passages): grade for grade in self.grades.row(row).tolist()}
            for row, query in enumerate(self.ids)
        }


@dataclass(frozen=True)
class Dataset:
    folder: Path
    corpus: Corpus
    splits: dict[str, Split]

    @classmethod
    def load(cls, folder: Path) -> Self:
        names = sorted(path.name.removesuffix(".grades.npy") for path in folder.glob("*.grades.npy"))
        return cls(folder, Corpus.load(folder), {name: Split.load(folder, name) for name in names})

    def split(self, name: str) -> Split:
        if name not in self.splits:
            found = f"It has: {', '.join(self.splits)}." if self.splits else "It has no judged queries at all."
            raise UserError(f"The data has no {name} split with relevant passages. {found}")
        return self.splits[name]


@dataclass(frozen=True)
class Tokens:
    """Token ids, with prompts and special tokens, cut to length."""

    passages: Ragged
    train: Ragged
    dev: Ragged

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(Ragged.load(folder, field.name) for field in fields(cls)))
