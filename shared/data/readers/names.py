"""What the name of a file, a folder or a sheet says of it."""

import re
from pathlib import Path

from .table import Part

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
KINDS = {
    ".jsonl",
    ".ndjson",
    ".json",
    ".parquet",
    ".arrow",
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".qrels",
    ".trec",
    *WORKBOOKS,
}

SPLITS = {"train": "train", "training": "train", "doctrain": "train", "test": "test", "testing": "test", "eval": "test"}
SPLITS |= dict.fromkeys(("dev", "val", "valid", "validation", "development", "docdev"), "dev")

_PARTS: dict[Part, set[str]] = {
    "examples": {"triples", "pairs"},
    "corpus": {"corpus", "collection", "passages", "psgs", "docs", "documents"},
    "queries": {"queries", "topics", "questions"},
}


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_qrels(path: Path) -> bool:
    return bool(re.search("qrel|judg", path.name.lower())) or path.parent.name == "qrels"


def part_in(name: str) -> Part | None:
    words = words_in(name)
    return (
        "examples"
        if is_qrels(Path(name))
        else next((part for part in _PARTS if _PARTS[part].intersection(words)), None)
    )


def split_in(name: str) -> str | None:
    return next((SPLITS[word] for word in words_in(name) if word in SPLITS), None)


def words_in(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())
