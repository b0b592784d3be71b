"""How data would be read."""

from typing import Any

from ..shared.data.building.purpose import Purpose
from ..shared.data.store import Corpus, Split
from ..shared.prepare.request import with_donor_settings
from ..shared.settings.options import Options, gather_options, settings_from
from ..shared.settings.usage import READING, refuse_unused
from ..shared.storage.frames import Data
from .inputs import read_dataset

_NUM_EXAMPLES = 2  # of each split
_NUM_PASSAGES = 3  # of each kind


def inspect(
    data: Data = None, *, corpus: Data = None, queries: Data = None, qrels: Data = None, settings: Options | None = None
) -> dict[str, Any]:
    """Each file's columns and their roles, the sizes, a few examples, and notes of what is merged or dropped."""
    refuse_unused(settings, "`ance inspect`", *READING)
    options = with_donor_settings(
        gather_options(data=data, corpus=corpus, queries=queries, qrels=qrels, settings=settings)
    )
    dataset, meta = read_dataset(settings_from(options).data, Purpose.to_inspect())
    examples = [
        {"split": name} | _example(split, dataset.corpus, row)
        for name, split in dataset.splits.items()
        for row in range(min(_NUM_EXAMPLES, len(split)))
    ]
    passages = _passages(dataset.corpus, range(0 if examples else len(dataset.corpus)))
    return {key: meta.get(key, []) for key in ("roles", "columns", "sizes", "notes")} | {
        "cases": meta.get("cases", {}),
        "examples": examples,
        "passages": passages,
    }


def _example(split: Split, corpus: Corpus, row: int) -> dict[str, Any]:
    positives, negatives = split.positives.row(row), split.verified.row(row)
    return {
        "query_id": split.ids[row],
        "query": split.texts[row],
        "num_positives": len(positives),
        "num_negatives": len(negatives),
        "positives": _passages(corpus, positives),
        "negatives": _passages(corpus, negatives),
    }


def _passages(corpus: Corpus, rows: Any) -> list[dict[str, str]]:
    return [{"id": corpus.ids[row], "text": corpus.texts[row]} for row in rows[:_NUM_PASSAGES]]
