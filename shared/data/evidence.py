"""Files of evidence about false negatives, read once into pair tables. Passages are known by original rows."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..logistic import sigmoid
from ..settings.schema import DenoiseSettings
from ..storage.pairs import PairTable
from ..storage.ragged import Ragged, save_array
from .readers.table import BadRecord, Record
from .roles.pairs import first_of, key_among, read_named
from .roles.values import as_id, as_number, as_text
from .roles.vocabulary import (
    CATEGORY,
    CLICKS,
    LABEL,
    OTHER_PASSAGE_ID,
    OWN_ID,
    PASSAGE_ID,
    QUERY,
    QUERY_ID,
    SCORE,
    VERDICT,
)
from .store import Corpus, Split

_VALUE = SCORE + LABEL
ID_PREFIX = "id:"  # keeps a spreadsheet from turning the id 007 into 7

_VERDICTS: dict[str, float | None] = {"": None, "undo": math.nan, "clear": math.nan}
_VERDICTS |= dict.fromkeys(("relevant", "yes", "y", "true", "1", "1.0"), 1.0)
_VERDICTS |= dict.fromkeys(("irrelevant", "not relevant", "no", "n", "false", "0", "0.0"), 0.0)


class PairReader:
    def __init__(self, corpus: Corpus, train: Split) -> None:
        self.counts: Counter[str] = Counter()
        self._corpus, self._train = corpus, train
        self._by_id = {query: [row] for row, query in enumerate(train.ids)}
        self._by_text: dict[str, list[int]] = defaultdict(list)
        for row, text in enumerate(train.texts):
            self._by_text[text.casefold()].append(row)

    def pairs(self, path: Path, value_of: Callable[[Record], float | None], add: bool = False) -> PairTable:
        """Records of a query (by id or text), a passage id and a value."""

        def convert(record: Record) -> tuple[list[int], str, float | None]:
            if key := first_of(record, QUERY_ID):
                queries = self._by_id.get(self._id(record[key]), [])
            else:
                queries = self._by_text.get(as_text(record[key_among(record, QUERY_ID + QUERY)]).casefold(), [])
            return queries, self._id(record[key_among(record, PASSAGE_ID)]), value_of(record)

        found = [
            item
            for item in read_named(path, _columns("queryid", "corpusid", "score")).map(convert)
            if item[2] is not None
        ]
        rows = self.rows_of(path, [passage for _, passage, _ in found])
        self.counts[f"{path.name}: queries that are not training queries"] += sum(
            not queries for queries, _, _ in found
        )
        known = [
            (query, row, item[2])
            for item, row in zip(found, rows.tolist(), strict=True)
            if row >= 0
            for query in item[0]
        ]
        self.counts[f"{path.name}: pairs used"] += len(known)
        return PairTable.of(*np.array(known, float).reshape(-1, 3).T, add=add)

    def verdicts(self, path: Path) -> PairTable:
        """1 for relevant, 0 for not, and NaN for a verdict that is taken back."""
        return self.pairs(path, _verdict)

    def scores(self, path: Path) -> PairTable:
        table = self.pairs(path, lambda record: _number(record[key_among(record, _VALUE)]))
        if np.abs(table.values).max(initial=0) <= 1.001:
            return table
        self.counts[f"{path.name}: scores beyond 1, so all taken as logits"] = len(table)
        return PairTable(table.keys, sigmoid(table.values))

    def clicks(self, path: Path) -> PairTable:
        return self.pairs(path, _count, add=True)

    def cooccurrences(self, path: Path) -> PairTable:
        """A passage seen together with a query's positive counts as clicked for that query."""

        def convert(record: Record) -> tuple[str, str, float]:
            return (
                as_id(record[key_among(record, PASSAGE_ID)]),
                as_id(record[key_among(record, OTHER_PASSAGE_ID)]),
                _count(record),
            )

        found = list(read_named(path, _columns("corpusid", "otherid", "score")).map(convert))
        ends = self.rows_of(path, [passage for item in found for passage in item[:2]]).reshape(-1, 2)
        is_known = (ends >= 0).all(1)
        ends, counts = ends[is_known], np.array([item[2] for item in found])[is_known]
        positives = self._corpus.originals[self._train.positives.values]
        askers = Ragged.from_lengths(
            self._train.positives.owners[np.argsort(positives)], np.bincount(positives, minlength=len(self._corpus))
        )
        queries = askers.take(ends.ravel())
        return PairTable.of(
            queries.values, ends[:, ::-1].ravel()[queries.owners], counts.repeat(2)[queries.owners], add=True
        )

    def categories(self, path: Path) -> np.ndarray:
        """[passages, levels]: the node at each level of a passage's path, and 0 below its end."""
        nodes: dict[tuple[str, ...], int] = defaultdict(lambda: len(nodes) + 1)

        def convert(record: Record) -> tuple[str, list[int]]:
            text = as_text(record[key_among(record, CATEGORY)]).casefold()
            names = tuple(name.strip() for name in re.split(">" if ">" in text else "/", text) if name.strip())
            if len(names) > 32:
                raise BadRecord("the category is more than 32 levels deep. Shorten it")
            return as_id(record[key_among(record, PASSAGE_ID + OWN_ID)]), [
                nodes[names[: level + 1]] for level in range(len(names))
            ]

        found = list(read_named(path, _columns("corpusid", "category")).map(convert))
        paths = np.zeros((len(self._corpus), max((len(item[1]) for item in found), default=1)), np.int32)
        for row, (_, own) in zip(self.rows_of(path, [passage for passage, _ in found]).tolist(), found, strict=True):
            if row >= 0:
                paths[row] = own + [0] * (paths.shape[1] - len(own))
        return paths

    def rows_of(self, path: Path, ids: list[str]) -> np.ndarray:
        rows = self._corpus.originals_of(ids)
        self.counts[f"{path.name}: unknown passage ids"] += int((rows < 0).sum())
        return rows

    def _id(self, value: Any) -> str:
        return as_id(value).removeprefix(ID_PREFIX)


def write_evidence(folder: Path, corpus: Corpus, train: Split, settings: DenoiseSettings) -> dict[str, Any]:
    reader = PairReader(corpus, train)
    for name in ("clicks", "cooccurrences", "scores", "verdicts"):
        if path := getattr(settings, name):
            if not (table := getattr(reader, name)(Path(path))):
                raise UserError(f"{path} names no pair of this data's training queries and passages. Check its ids.")
            table.save(folder, name)
    if settings.categories:
        save_array(folder, "categories", reader.categories(Path(settings.categories)))
    return {"notes": dict(+reader.counts)}


def _columns(*names: str) -> dict[int, tuple[str, ...]]:
    return {width: names[:width] for width in range(2, len(names) + 1)}


def _verdict(record: Record) -> float | None:
    word = as_text(record[key_among(record, VERDICT + _VALUE)]).lower()
    if word not in _VERDICTS:
        raise BadRecord(f"{word!r:.60} is not a verdict. Write yes for relevant, no for not, undo, or nothing")
    return _VERDICTS[word]


def _count(record: Record) -> float:
    key = first_of(record, CLICKS + _VALUE)
    count = _number(record[key]) if key else 1.0
    if count < 0 or (key and re.fullmatch(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*", str(record[key]))):
        raise BadRecord(f"{record[key or '']!r} is not a plain count. Write it without a sign or a thousands separator")
    return count


def _number(value: Any) -> float:
    if (number := as_number(value)) is None:
        raise BadRecord(f"{value!r:.60} is not a number. Correct it")
    return number
