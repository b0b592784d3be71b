"""Records that tie queries to passages. Judgments, pairs, triples, DPR, FlagEmbedding and Tevatron are all one shape:
a query, by id or text, with some positives and negatives, each by id or text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..builder import Builder
from . import vocabulary as names
from .records import BadRecord, Record, as_grade, as_id, as_text, first_of, with_plain_keys

QRELS_COLUMNS = {3: ("queryid", "corpusid", "score"), 4: ("queryid", "", "corpusid", "score")}


@dataclass(frozen=True)
class Fields:
    """Which of a record's fields play which part."""

    query_id: str | None
    query: str | None
    positives: str | None
    positive_ids: str | None
    negatives: tuple[str, ...]
    negative_ids: tuple[str, ...]
    grade: str | None


@lru_cache(maxsize=256)
def fields_of(keys: tuple[str, ...]) -> Fields:
    negatives, negative_ids = (
        tuple(key for key in keys if key.rstrip("0123456789") in kind) for kind in (names.NEGATIVES, names.NEGATIVE_IDS)
    )
    query_id, query, positives, positive_ids, grade = (
        first_of(keys, kind) for kind in (names.QUERY_ID, names.QUERY, names.POSITIVES, names.POSITIVE_IDS, names.GRADE)
    )
    if not (query or query_id) or not (positives or positive_ids):
        raise BadRecord(
            f"cannot find a query and a passage among the fields {', '.join(map(repr, keys))}. "
            "Call them query and positive, or query-id and corpus-id"
        )
    # Beside negatives, a score is a teacher's margin and not a judgment.
    return Fields(
        query_id, query, positives, positive_ids, negatives, negative_ids, None if negatives or negative_ids else grade
    )


def add_example(builder: Builder, split: str, record: Record) -> None:
    fields = fields_of(tuple(record))
    query = as_id(record[fields.query_id]) if fields.query_id else None
    if fields.query:
        query = builder.add_query(split, query, as_text(record[fields.query]))
    assert query
    grade = as_grade(record[fields.grade]) if fields.grade else builder.min_grade
    if fields.positives and not isinstance(record[fields.positives], list | dict):  # a table's row: one passage
        given = record[fields.positive_ids] if fields.positive_ids else None
        positives = _passages(builder, {"id": given, "title": record.get("title"), "text": record[fields.positives]})
    else:
        positives = (
            _passages(builder, record[fields.positives])
            if fields.positives
            else _ids(record[fields.positive_ids or ""])
        )
    builder.judge(split, query, positives, grade)
    for key in fields.negatives:
        builder.judge(split, query, _passages(builder, record[key]), 0)
    for key in fields.negative_ids if not fields.negatives else ():
        builder.judge(split, query, _ids(record[key]), 0)
    if isinstance(answers := record.get("answers"), list) and "positivectxs" in record:
        builder.add_answers(split, query, [as_text(answer) for answer in answers])


def example_columns(cells: list[str], name: str, has_queries: bool) -> Sequence[str] | None:
    """The columns of a table without a header, from its first row and its file's name."""
    if not any(" " in cell.strip() or not cell.isascii() for cell in cells):
        if not has_queries:
            return None
        if len(cells) == 3 and (
            "triple" in name or not cells[2].strip().lstrip("-").isdigit() or len(cells[2].strip()) > 2
        ):
            return ("queryid", "positiveid", "negativeid")
        return QRELS_COLUMNS.get(len(cells), ("queryid", "corpusid") if len(cells) == 2 else None)
    # A short first row could be a header in other words, and a number could be an id or a judgment.
    is_prose = len(cells) > 1 and (len(cells[1].split()) > 3 or len(cells[1].encode()) > 30)
    if not is_prose or any(cell.strip().replace(".", "").isdigit() for cell in cells):
        return None
    return ("query", "positive", *(f"negative{number}" for number in range(len(cells) - 2)))


def passage_text(record: Record, key: str) -> tuple[str, str]:
    """With its title, which is what models read, and without."""
    text, title = as_text(record[key]), as_text(record.get("title"))
    return f"{title} {text}".strip() if title else text, text


def _passages(builder: Builder, value: Any) -> list[str]:
    ids = []
    for item in value if isinstance(value, list) else [value]:
        record = with_plain_keys(item) if isinstance(item, dict) else {"text": item}
        id_key, text_key = (
            first_of(tuple(record), names.PASSAGE_ID + names.OWN_ID),
            first_of(tuple(record), names.PASSAGE),
        )
        passage = as_id(record[id_key]) if id_key and record[id_key] not in (None, "") else None
        if text := passage_text(record, text_key)[0] if text_key else "":
            passage = builder.find_or_add_passage(passage, text)
        if passage:
            ids.append(passage)
        else:
            builder.notes.add("empty positives or negatives, dropped", builder.notes.place)
    return ids


def _ids(value: Any) -> list[str]:
    return [as_id(item) for item in value] if isinstance(value, list) else [as_id(value)]
