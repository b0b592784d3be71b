"""Reading records by the roles that were decided. Every form of example comes to one shape: a query, by id or text,
with some passages, by id or text, and a grade for each.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...progress import ProgressLog
from ...settings.schema import DataSettings
from ..building.builder import Builder
from ..readers.table import BadRecord, Part, Record, Table, plain_name
from . import vocabulary as names
from .decide import Context, Roles, decide, holds_examples
from .sample import field_of
from .values import as_grade, as_id, as_list, as_number, as_split, as_text, is_blank, is_conversation, quoted

_SAMPLE_SIZE = 300


def with_roles(
    table: Table, part: Part | None, context: Context, show: Callable[[Table, Roles], None]
) -> Iterator[tuple[int, Record, Roles]]:
    """A `part` of None is examples, or passages if there are no queries. JSON records may differ in their fields."""
    rows, known = iter(table.rows), {}
    head = list(itertools.islice(rows, _SAMPLE_SIZE))
    count = ProgressLog(f"Records read of {table.source}")
    for number, record in itertools.chain(head, rows):
        count()
        roles = known.get(keys := tuple(record))
        if roles is None or (roles.constant and _has_news(record, roles.constant)):
            sample = [other for _, other in head if other is not record and tuple(other) == keys]
            sample.insert(0, record)
            try:
                part = part or ("examples" if holds_examples(table, sample, context) else "corpus")
                roles = known[keys] = decide(part, table, sample, context)
                _check_alike(roles, next(iter(known.values())))
            except BadRecord as error:
                raise UserError(f"{table.place(number)}: {error}.") from None
            show(table, roles)
        for name in roles.lists_as_text:
            record[name] = as_list(record[name])
        for name in roles.fields:
            outer, _, key = name.rpartition(".")
            record[name] = field_of(as_list(record[outer]), key)
        yield number, record, roles


def _has_news(record: Record, constant: dict[str, Any]) -> bool:
    return any(record[name] != value and not is_blank(record[name]) for name, value in constant.items())


def _check_alike(roles: Roles, first: Roles) -> None:
    for role in ("label", "split"):
        if (role in roles.columns) != (role in first.columns):
            raise BadRecord(
                f"only some records have the {role} {quoted(roles.one(role) or first.one(role))}. Give all one"
            )


def passage_in(record: Record, text: str, title: str | None) -> tuple[str, str]:
    """With its title, which is what models read, and without."""
    own, heading = as_text(record[text]), as_text(record[title]) if title else ""
    return f"{heading} {own}".strip() if heading else own, own


def follower(
    roles: Roles, builder: Builder, table: Table, split: str | None, settings: DataSettings
) -> Callable[[Record], None]:
    """What to do with each record. A query's `split` of None is every split; an example's, the one that is wanted."""
    key, text, title, image, own_split = map(roles.one, ("id", "text", "title", "image", "split"))
    folder = Path(table.source).parent

    def add_passage(record: Record) -> None:
        name = record[image] if image else None
        picture = str(folder / name) if isinstance(name, str) and name.strip() else ""
        builder.passages.add(as_id(record[key]) if key else None, *passage_in(record, text or "", title), picture)

    def add_query(record: Record) -> None:
        query = builder.add_query(split, as_id(record[key or ""]), as_text(record[text or ""]))
        if own_split:
            builder.split_of[query] = as_split(record[own_split])

    if roles.part == "examples":
        return _Examples(roles, builder, split, settings).add
    return add_passage if roles.part == "corpus" else add_query


class _Examples:
    def __init__(self, roles: Roles, builder: Builder, split: str | None, settings: DataSettings) -> None:
        self._builder, self._roles, self._split, self._settings = builder, roles, split, settings
        self._query_id, self._query, self._label, self._own_split, self._title = map(
            roles.one, ("query_id", "query", "label", "split", "title")
        )
        texts, ids = (roles.columns.get(role, []) for role in ("positive", "positive_id"))
        self._own_id = ids[0] if texts and ids else None
        self._positives = [(name, bool(texts)) for name in texts or ids]
        self._negatives = [
            (name, role == "negative") for role in ("negative", "negative_id") for name in roles.columns.get(role, ())
        ]
        self._scores = {
            role: name for role in ("scores", "positive_scores", "negative_scores") if (name := roles.one(role))
        }
        self._answers = "answers" in roles.unused and [plain_name(name) for name in texts] == ["positivectxs"]  # DPR's

    def add(self, record: Record) -> None:
        builder = self._builder
        query = (
            as_id(record[self._query_id])
            if self._query_id and not (self._query and is_blank(record[self._query_id]))
            else None
        )
        split = as_split(record[self._own_split]) if self._own_split else self._split or builder.split_for(query)
        positives = self._passages(record, self._positives, self._own_id, self._title)
        negatives = self._passages(record, self._negatives) if self._negatives else []
        if self._query and (text := as_text(record[self._query])):
            query = builder.add_query(split, query, text)
        if not query:
            return builder.notes.add_here("examples without a query, dropped")
        if not self._label:
            builder.judge(split, query, positives, builder.min_grade)
        else:
            for passage, label in self._labelled(positives, record):
                builder.judge(split, query, [passage], as_grade(label, builder.min_grade, self._settings.label_cut))
        builder.judge(split, query, negatives, 0)
        for role, name in self._scores.items():
            passages = {"positive_scores": positives, "negative_scores": negatives}.get(role, positives + negatives)
            builder.add_scores(split, query, passages, list(map(as_number, _listed(record[name]))))
        if self._answers and isinstance(record["answers"], list):
            builder.add_answers(split, query, list(map(as_text, record["answers"])))

    def _labelled(self, passages: list[str | None], record: Record) -> Iterator[tuple[str | None, Any]]:
        labels = record[self._label or ""]
        labels = labels if isinstance(labels, list) else [labels] * bool(passages)
        if len(labels) != len(passages):
            raise BadRecord(
                f"{quoted(self._label)} should hold a list with a label for each of {len(passages)} passages, and has "
                f"{len(labels)}. Give each one"
            )
        return zip(passages, labels, strict=True)

    def _passages(
        self, record: Record, columns: list[tuple[str, bool]], key: str | None = None, title: str | None = None
    ) -> list[str | None]:
        """Their ids, with None in the place of an empty one, so that labels and scores stay in step."""
        found = []
        for name, is_text in columns:
            value = record[name]
            if not is_text:
                found += (None if is_blank(item) else as_id(item) for item in _listed(value))
            elif isinstance(value, list | dict) and not (value and is_conversation(value)):
                found += map(self._item, _listed(value))
            else:
                found.append(self._passage(record, key, name, title))
        return found

    def _item(self, item: Any) -> str | None:
        return (
            self._passage(item, *_keys_in(tuple(item)))
            if isinstance(item, dict)
            else self._passage({"text": item}, None, "text", None)
        )

    def _passage(self, record: Record, key: str | None, text: str | None, title: str | None) -> str | None:
        passage = as_id(record[key]) if key and not is_blank(record[key]) else None
        whole = passage_in(record, text, title)[0] if text else ""
        return self._builder.passages.find_or_add(passage, whole) if whole else passage


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict) and value and all(isinstance(own, list) for own in value.values()):  # as `datasets` does
        return [dict(zip(value, row, strict=True)) for row in itertools.zip_longest(*value.values())]
    return value if isinstance(value, list) else [] if value is None else [value]


@lru_cache(maxsize=256)
def _keys_in(keys: tuple[str, ...]) -> tuple[str | None, str | None, str | None]:
    """Of a passage that is a record of its own: its id, its text and its title."""
    plain = {plain_name(key): key for key in keys}
    kinds = (names.PASSAGE_ID + names.OWN_ID, names.PASSAGE, ("title",))
    key, text, title = (next((plain[name] for name in kind if name in plain), None) for kind in kinds)
    if not key and not text:
        raise BadRecord(
            f"a passage has neither a text nor an id, only {', '.join(map(quoted, keys[:8]))}. Call one text"
        )
    return key, text, title
