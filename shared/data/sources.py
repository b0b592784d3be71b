"""Streams a data set, whatever its format, into the builder."""

import contextlib
import gc
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..settings.schema import DataSettings
from ..storage.publish import checksum_of, digest_of
from .building.builder import Builder
from .building.purpose import Purpose
from .readers.files import read_file
from .readers.folders import Layout, find_layout, is_remote
from .readers.names import is_qrels, kind_of
from .readers.remote import read_remote
from .readers.table import BadRecord, Hints, Part, Table, plain_name
from .readers.text import TextFile
from .roles.decide import Context, Roles
from .roles.follow import follower, passage_in, with_roles
from .roles.shown import Shown
from .roles.vocabulary import KNOWN

_ORDER: list[Part | None] = ["corpus", "queries", "examples", None]

logger = logging.getLogger(__name__)


def build_store(folder: Path, settings: DataSettings, purpose: Purpose) -> dict[str, Any]:
    """Read the data into `folder`. Returns the roles, the sizes, and notes of all that was merged or dropped."""
    layout, shown = find_layout(settings, purpose.holds_out), Shown()
    builder = Builder(folder, settings, purpose)
    with _without_cycle_collection(), contextlib.closing(builder.passages):
        tables = sorted(_tables(layout, settings, purpose), key=lambda table: _ORDER.index(table.part))
        has_ids = any(table.part == "queries" for table in tables)
        context = Context(settings, has_ids, builder.has_query, builder.passages.in_corpus)
        builder.passages.may_be_quoted = not has_ids or not all(
            is_qrels(Path(own.source)) for own in tables if own.part == "examples"
        )
        for table in tables:
            _read(table, builder, context, shown)
        shown.check_all_used(context)
        sizes = builder.finish()
    for path in layout.unread:
        builder.notes.add("files not read", path.name)
    return {"roles": shown.lines(), "columns": shown.columns, "sizes": sizes} | builder.notes.as_meta()


def fingerprint(settings: DataSettings) -> str:
    """By contents, so that data may move but not change."""
    layout = find_layout(settings)
    files = [("corpus", path) for path in layout.corpus] + layout.queries + layout.examples
    return digest_of(
        [settings.path if is_remote(settings.path or "") else "", [(part, checksum_of(path)) for part, path in files]]
    )


def read_texts(path: Path, settings: DataSettings, of_queries: bool, is_quiet: bool = False) -> Iterator[str]:
    """One text for each record of a file, or for each line of a `.txt`. Of a pair, it is the side asked for."""
    if kind_of(path) in (".txt", "") and not settings.columns:
        yield from (line.strip() for line in TextFile.of(path, settings.encoding).lines())
        return
    context, shown = Context(settings, wants_one_text="query" if of_queries else "passage"), Shown()
    for table in read_file(path, hints_for(settings), may_be_lines=True)[:1]:
        for number, record, roles in with_roles(table, "corpus", context, shown.add):
            try:
                yield passage_in(record, roles.columns["text"][0], roles.one("title"))[0]
            except BadRecord as error:
                raise UserError(f"{table.place(number)}: {error}.") from None
    shown.check_all_used(context)
    if not is_quiet:
        logger.info("\n".join(shown.lines()))


def hints_for(settings: DataSettings, has_comments: bool = False) -> Hints:
    names = [setting.partition("=")[2] for setting in settings.columns]
    return Hints(KNOWN, {plain_name(name) for name in names if not name.isdigit()}, settings.encoding, has_comments)


def _tables(layout: Layout, settings: DataSettings, purpose: Purpose) -> Iterator[Table]:
    def read(path: Path, part: Part | None, split: str | None = None) -> Iterator[Table]:
        for table in read_file(path, hints_for(settings, is_qrels(path)), may_be_lines=part != "examples"):
            yield replace(table, part=table.part or part, split=table.split or split)

    for path in layout.corpus:
        yield from read(path, "corpus")
    for split, path in layout.queries:
        yield from read(path, "queries", split)
    for split, path in layout.examples:
        yield from read(path, None if purpose.may_be_passages and not layout.corpus else "examples", split)
    if settings.path and is_remote(settings.path):
        yield from read_remote(settings.path)


def _read(table: Table, builder: Builder, context: Context, shown: Shown) -> None:
    notes, followers, current, follow = builder.notes, {}, None, print
    notes.table = table
    if table.part == "examples" and table.split:
        builder.expect(table.split, table.source)

    def on_roles(table: Table, roles: Roles) -> None:
        shown.add(table, roles)
        for lacking, role, has_any in (
            ("corpus", "positive", builder.passages.in_corpus),
            ("queries", "query", builder.has_query),
        ):
            if roles.part == "examples" and role not in roles.columns and not has_any(None):
                where = Path(context.settings.path or table.source)
                raise UserError(
                    f"{table.source} has only ids, and needs the {lacking} that they stand for. Add "
                    f"{(where if where.is_dir() else where.parent) / lacking}.jsonl, or name a file with --{lacking}."
                )
        followers[id(roles)] = roles, follower(roles, builder, table, table.split, context.settings)

    for notes.number, record, roles in with_roles(table, table.part, context, on_roles):
        if roles is not current:
            current, follow = followers[id(roles)]
        try:
            follow(record)
        except BadRecord as error:
            raise UserError(f"{table.place(notes.number)}: {error}.") from None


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
