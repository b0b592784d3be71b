"""Streams a data set, whatever its format, into the builder."""

import contextlib
import gc
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..settings.schema import DataSettings
from ..storage.publish import checksum_of, digest_of
from .builder import Builder
from .readers import vocabulary as names
from .readers.examples import QRELS_COLUMNS, add_example, example_columns, passage_text
from .readers.files import kind_of, read_file, read_plain_lines
from .readers.folders import Layout, find_layout, is_qrels, is_remote
from .readers.records import Record, Records, as_id, first_of, key_among, read_lines
from .readers.remote import Part, remote_parts

_TEXT_COLUMNS = {2: ("id", "text"), 4: ("id", "", "title", "text")}  # MS MARCO's passages and queries; its documents


def build_store(folder: Path, settings: DataSettings, split: str | None, for_training: bool) -> dict[str, Any]:
    """Read the data into `folder`, for training or to evaluate on `split`. Returns its sizes, and counts of all that
    was merged or dropped.
    """
    layout = find_layout(settings, for_training=split is None)
    remote = settings.path if settings.path and is_remote(settings.path) else None
    parts = itertools.chain(_file_parts(layout, settings), remote_parts(remote) if remote else ())
    may_quote_corpus = bool(remote) or not all(is_qrels(path) for _, path in layout.examples)
    with _without_cycle_collection(), contextlib.closing(Builder(folder, settings)) as builder:
        builder.may_quote_corpus = may_quote_corpus
        for part, own_split, records in parts:
            handlers: dict[str, Callable[[Record], object]] = {
                "corpus": partial(_add_passage, builder, Path(records.source).parent),
                "queries": partial(_add_query, builder, own_split),
                "examples": partial(add_example, builder, own_split or split or "train"),
            }
            records.for_each(handlers[part])
        sizes = builder.finish(for_training, needs_dev=split is None)
    for path in layout.unread:
        builder.notes.add("files not read", path.name)
    return {"sizes": sizes} | builder.notes.as_meta()


def fingerprint(settings: DataSettings) -> str:
    """By contents, so that data may move but not change."""
    layout = find_layout(settings)
    files = [("corpus", path) for path in layout.corpus] + layout.queries + layout.examples
    return digest_of(
        [settings.path if is_remote(settings.path or "") else "", [(part, checksum_of(path)) for part, path in files]]
    )


def read_texts(path: Path, of_queries: bool) -> Iterator[str]:
    """One text for each record of a file, or for each line of a `.txt`. Of a pair, it is the side asked for."""
    if kind_of(path) in (".txt", ""):
        return (line.strip() for line in read_lines(path))
    records = read_file(path, lambda cells: _TEXT_COLUMNS.get(len(cells)))
    keys = names.QUERY + names.PASSAGE if of_queries else names.PASSAGE + names.POSITIVES + names.QUERY
    return records.map(lambda record: passage_text(record, key_among(record, keys))[0])


@contextlib.contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """It would walk the millions of judgments again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _file_parts(layout: Layout, settings: DataSettings) -> Iterator[Part]:
    for path in layout.corpus:
        yield "corpus", None, _read_texts_with_ids(path)
    for split, path in layout.queries:
        yield "queries", split, _read_texts_with_ids(path)
    for split, path in layout.examples:
        columns = partial(example_columns, name=path.name.lower(), has_queries=bool(layout.queries))
        if is_qrels(path):
            columns = partial(_qrels_columns, otherwise=columns)
            if not layout.queries or not layout.corpus:
                lacks = "queries" if layout.corpus else "corpus"
                where = Path(settings.path or path.parent) / f"{lacks}.jsonl"
                raise UserError(f"{path} needs the {lacks} that it judges. Add {where}, or name a file with --{lacks}.")
        yield "examples", split, read_file(path, columns)


def _qrels_columns(cells: list[str], otherwise: Callable[[list[str]], Any]) -> Any:
    return QRELS_COLUMNS.get(len(cells)) or otherwise(cells)


def _read_texts_with_ids(path: Path) -> Records:
    if kind_of(path) == ".txt" and "\t" not in next((line for line in read_lines(path) if line.strip()), ""):
        return read_plain_lines(path)
    return read_file(path, lambda cells: _TEXT_COLUMNS.get(len(cells)))


def _add_passage(builder: Builder, folder: Path, record: Record) -> None:
    text, untitled = passage_text(record, key_among(record, names.PASSAGE))
    key = first_of(tuple(record), names.OWN_ID + names.PASSAGE_ID)
    image = str(folder / name) if isinstance(name := record.get("image"), str) and name.strip() else ""
    builder.add_passage(as_id(record[key]) if key else None, text, untitled, image)


def _add_query(builder: Builder, split: str | None, record: Record) -> None:
    text = passage_text(record, key_among(record, ("text", *names.QUERY)))[1]
    builder.add_query(split, as_id(record[key_among(record, names.OWN_ID + names.QUERY_ID)]), text)
