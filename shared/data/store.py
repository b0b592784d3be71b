"""A data set as the services see it: memory-mapped arrays, with passages known by their row."""

import json
import unicodedata
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import UserError
from ..settings.automatic import Sizes
from ..storage.ragged import Ragged, Strings, load_array


def query_key(text: str) -> str:
    """The same for one query in any letter case or spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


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

    def as_originals(self, lists: Ragged) -> Ragged:
        """Lists of rows, with each as the first row that has its text."""
        return Ragged(self.originals[lists.values], lists.offsets)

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
    """Queries and their judgments. Every array but `judged_ids` has a row for each query."""

    ids: Strings
    texts: Strings
    answers: Strings  # one a line; only DPR's data has them
    grades: Ragged  # every judgment, even of passages that the corpus lacks: trec_eval counts those
    judged_ids: Strings  # the passage of each value of `grades`
    positives: Ragged  # rows judged relevant
    verified: Ragged  # rows judged not relevant, or supplied as negatives
    excluded: Ragged  # original rows that must never be this query's negatives
    itself: dict[str, int] = field(default_factory=dict)  # by id, the row at which a query stands in the corpus
    textless: dict[str, dict[str, int]] = field(default_factory=dict)  # judged queries that cannot be searched

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        path = folder / f"{name}.exceptions.json"
        arrays = (own.type.load(folder, f"{name}.{own.name}") for own in fields(cls)[:-2])  # type: ignore
        return cls(*arrays, **json.loads(path.read_bytes()) if path.exists() else {})

    def save(self, folder: Path, name: str) -> None:
        for own in fields(self)[:-2]:
            getattr(self, own.name).save(folder, f"{name}.{own.name}")
        if self.itself or self.textless:
            (folder / f"{name}.exceptions.json").write_text(
                json.dumps({"itself": self.itself, "textless": self.textless})
            )

    def count_shared(self, *others: "Split") -> int:
        """How many of these queries another split has too."""
        own = list(map(query_key, self.texts))
        shared = set(own).intersection(query_key(text) for other in others for text in other.texts)
        return sum(key in shared for key in own)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def qrels(self) -> dict[str, dict[str, int]]:
        passages = iter(self.judged_ids)
        return self.textless | {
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

    @property
    def sizes(self) -> Sizes:
        return Sizes(len(self.corpus), len(self.split("train")), len(self.split("train").positives.values))

    def check_for_training(self) -> None:
        train, size = self.split("train"), len(self.corpus.distinct)
        if any(self.split(name).excluded.lengths.min() >= size for name in ("train", "dev")):
            raise UserError(
                f"The corpus is too small ({size} different passage{'s' * (size > 1)}): no query has anything to tell "
                "its positives from, so every model would score 1. Add passages."
            )
        if any(self.splits[name].count_shared(train) for name in ("dev", "test") if name in self.splits):
            raise UserError("That run trains on some of its own dev or test queries. Give --data its source instead.")


@dataclass(frozen=True)
class Tokens:
    """Token ids, with prompts and special tokens, cut to length."""

    passages: Ragged
    train: Ragged
    dev: Ragged

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(Ragged.load(folder, own.name) for own in fields(cls)))
