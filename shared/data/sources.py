"""Finds the files of a data set and feeds them to the builder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..run.publish import checksum_of, digest_of
from ..settings import DataSettings
from .builder import Builder
from .records import Record, as_grade, as_id, as_text, for_each, pick, read_json_lines, read_lines
from .tables import read_table

QUERY_ID = ("queryid", "qid")
PASSAGE_ID = ("corpusid", "docid", "passageid", "pid", "documentid")
GRADE = ("score", "relevance", "grade", "rel", "label")


def build_store(folder: Path, settings: DataSettings, for_training: bool) -> dict[str, Any]:
    """Read the data into `folder`. Returns its sizes, and counts of all that was merged or dropped."""
    corpus, queries, judgments = _beir_files(settings)
    with contextlib.closing(Builder(folder, settings)) as builder:
        texts: dict[str, str] = {}
        for_each(queries, read_json_lines(queries), lambda row: builder.add_query(texts, _id(row), _text(row)))
        for split, path in judgments.items():
            builder.queries[split] = texts
            for_each(path, read_judgments(path), lambda row, split=split: builder.judge(split, *judgment_of(row)))
        for_each(corpus, read_json_lines(corpus), lambda row: builder.add_passage(_id(row), _text(row)))
        sizes = builder.finish(for_training)
        return {"sizes": sizes, "notes": dict(+builder.counts)}


def fingerprint(settings: DataSettings) -> str:
    """By contents, so that data may move but not change."""
    corpus, queries, judgments = _beir_files(settings)
    return digest_of([checksum_of(corpus), checksum_of(queries), {key: checksum_of(p) for key, p in judgments.items()}])


def read_judgments(path: Path) -> Iterator[tuple[int, Record]]:
    columns = {3: (QUERY_ID[0], PASSAGE_ID[0], GRADE[0]), 4: (QUERY_ID[0], "", PASSAGE_ID[0], GRADE[0])}
    return read_table(path, {*QUERY_ID, *PASSAGE_ID, *GRADE}, lambda cells: columns.get(len(cells)))


def judgment_of(record: Record) -> tuple[str, str, int]:
    return as_id(pick(record, QUERY_ID)), as_id(pick(record, PASSAGE_ID)), as_grade(pick(record, GRADE))


def _id(record: Record) -> str:
    return as_id(pick(record, ("id",)))


def _text(record: Record) -> str:
    return f"{as_text(record.get('title'))} {as_text(pick(record, ('text',)))}".strip()


def _beir_files(settings: DataSettings) -> tuple[Path, Path, dict[str, Path]]:
    root = Path(settings.path or "")
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Give --data a folder with corpus.jsonl, queries.jsonl and qrels/.")

    def find(name: str) -> Path:
        for path in (root / name, root / f"{name}.gz"):
            if path.is_file():
                return path
        raise UserError(f"{root / name} is missing. Add it, plain or gzipped.")

    splits = sorted({path.name.split(".")[0] for path in root.glob("qrels/[!.]*.tsv*")})
    return find("corpus.jsonl"), find("queries.jsonl"), {split: find(f"qrels/{split}.tsv") for split in splits}


def read_texts(path: Path) -> Iterator[str]:
    if ".jsonl" not in path.suffixes:
        yield from (line.strip() for line in read_lines(path))
        return
    for numbered in read_json_lines(path):
        texts: list[str] = []
        for_each(path, [numbered], lambda record, texts=texts: texts.append(_text(record)))
        yield from texts
