"""Collects passages, queries and judgments from any reader, checks them and writes the store.

Passages stream to disk; only their ids and a hash of each text stay in memory.
"""

import contextlib
from array import array
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import xxhash

from ..errors import UserError
from ..settings import DataSettings
from .ragged import Ragged, RaggedWriter, Strings, save_array
from .records import BadRecord
from .store import Split

MAX_HELD_OUT = 1000
_BUFFER = 4096


class Builder:
    def __init__(self, folder: Path, settings: DataSettings) -> None:
        self.counts: Counter[str] = Counter()  # everything that was merged, dropped or looks wrong
        self.queries: dict[str, dict[str, str]] = defaultdict(dict)  # split -> id -> text
        self._judgments: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        self._folder, self._settings = folder, settings
        self._rows: dict[str, int] = {}
        self._row_of_text: dict[int, int] = {}
        self._originals = array("i")
        self._pending: list[tuple[str, str]] = []
        self._writers = [RaggedWriter(folder, f"corpus.{name}", np.uint8) for name in ("ids", "texts")]

    def add_passage(self, passage: str, text: str) -> None:
        key = _hash(text)
        if passage in self._rows:
            if self._originals[self._rows[passage]] != self._row_of_text.get(key):
                raise BadRecord(f"the passage id {passage!r} already stands for another text. Give each its own id")
            self.counts["repeated passages, merged"] += 1
            return
        row = self._rows[passage] = len(self._rows)
        self._originals.append(self._row_of_text.setdefault(key, row))
        if not text:
            self.counts["empty passages"] += 1
        self._pending.append((passage, text))
        if len(self._pending) >= _BUFFER:
            self._flush()

    def add_query(self, queries: dict[str, str], query: str, text: str) -> None:
        if query in queries and queries[query] != text:
            raise BadRecord(f"the query id {query!r} already stands for another text. Give each its own id")
        queries[query] = text

    def judge(self, split: str, query: str, passage: str, grade: int) -> None:
        grades = self._judgments[split][query]
        if passage in grades:
            self.counts["repeated judgments, highest kept"] += 1
        grades[passage] = max(grade, grades.get(passage, grade))

    def finish(self, for_training: bool) -> dict[str, int]:
        """Write the splits, and return the sizes of the corpus and of each."""
        self._flush()
        if not self._rows:
            raise UserError("The corpus has no passages. Check the path and the files.")
        save_array(self._folder, "corpus.originals", np.frombuffer(self._originals, np.int32))
        self.counts["passages with the text of another"] = len(self._rows) - len(self._row_of_text)
        usable = {split: queries for split in list(self._judgments) if (queries := self._usable(split))}
        if for_training:
            self._hold_out(usable)
        texts = {split: {self.queries[split][query] for query in queries} for split, queries in usable.items()}
        for other in ("dev", "test"):
            self.counts[f"queries shared by train and {other}"] = len(
                texts.get("train", set()) & texts.get(other, set())
            )
        for split, queries in usable.items():
            self._split(split, queries).save(self._folder, split)
        return {"passages": len(self._rows)} | {f"{split} queries": len(queries) for split, queries in usable.items()}

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for writer in self._writers:
                stack.callback(writer.close)

    def _flush(self) -> None:
        for column, writer in enumerate(self._writers):
            writer.append(Strings.of(row[column] for row in self._pending))
        self._pending.clear()

    def _usable(self, split: str) -> list[str]:
        """Training needs a positive. Evaluation keeps every judged query, as trec_eval does."""
        usable, any_positive = [], False
        for query, grades in self._judgments[split].items():
            text = self.queries[split].get(query)
            self.counts["judgments of missing passages"] += sum(passage not in self._rows for passage in grades)
            has_positive = bool(self._rows_judged(grades, relevant=True))
            if not text:
                self.counts["judged queries that are missing or empty, dropped"] += 1
            elif split == "train" and not has_positive:
                self.counts["training queries without a positive, dropped"] += 1
            else:
                usable.append(query)
                any_positive |= has_positive
        return usable if any_positive else []

    def _hold_out(self, usable: dict[str, list[str]]) -> None:
        """Make a dev split by a hash of the text: the same for every seed, and a repeated query falls on one side."""
        if "train" not in usable:
            raise UserError(
                "The data has no training query with a relevant passage. Check that there are training judgments, that "
                f"their ids match the queries' and the passages', and that some reach {self._settings.min_grade}."
            )
        if "dev" in usable:
            return
        queries, train = self.queries["train"], usable["train"]
        texts = sorted({queries[query] for query in train}, key=_hash)
        if len(texts) < 2:
            raise UserError("There is one training query and no dev split to choose a model by. Add more queries.")
        held = set(texts[: max(1, min(MAX_HELD_OUT, int(self._settings.dev_share * len(texts))))])
        usable["train"] = [query for query in train if queries[query] not in held]
        usable["dev"] = [query for query in train if queries[query] in held]
        self.queries["dev"], self._judgments["dev"] = queries, self._judgments["train"]
        self.counts["training queries held out for dev"] = len(usable["dev"])

    def _split(self, split: str, queries: list[str]) -> Split:
        texts = [self.queries[split][query] for query in queries]
        judged = [self._judgments[split][query] for query in queries]
        positives = [self._rows_judged(grades, relevant=True) for grades in judged]
        # Two ids with one text are one question, so each one's positives are no negatives for the other.
        excluded: dict[str, set[int]] = defaultdict(set)
        for text, rows in zip(texts, positives, strict=True):
            excluded[text].update(self._originals[row] for row in rows)
            if (itself := self._row_of_text.get(_hash(text))) is not None:
                excluded[text].add(itself)
        return Split(
            ids=Strings.of(queries),
            texts=Strings.of(texts),
            grades=Ragged.from_lists([list(grades.values()) for grades in judged]),
            judged_ids=Strings.of(passage for grades in judged for passage in grades),
            positives=Ragged.from_lists(positives),
            verified=Ragged.from_lists([self._rows_judged(grades, relevant=False) for grades in judged]),
            excluded=Ragged.from_lists([sorted(excluded[text]) for text in texts]),
        )

    def _rows_judged(self, grades: dict[str, int], relevant: bool) -> list[int]:
        least, rows = self._settings.min_grade, self._rows
        return [rows[passage] for passage, grade in grades.items() if passage in rows and (grade >= least) == relevant]


def _hash(text: str) -> int:
    return xxhash.xxh3_128_intdigest(text.encode(errors="replace"))
