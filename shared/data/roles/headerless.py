"""A table without a header gets names for its columns only where no other reading is plausible."""

import itertools
import re

from ..readers.table import Part
from .sample import Column, is_question
from .values import as_number, as_text

QRELS = {3: ("queryid", "corpusid", "score"), 4: ("queryid", "iteration", "corpusid", "score")}


def names_for(part: Part, columns: list[Column], name: str, has_ids: bool) -> tuple[str, ...] | None:
    """`name` is the file's. With `has_ids`, queries and passages are tied together by files of ids."""
    if _has_unknown_header(columns):
        return None
    if part == "examples":
        is_qrels = re.search("qrel|judg", name) and len(columns) in QRELS and columns[-1].is_numeric
        if is_qrels or (has_ids and all(column.is_unspaced for column in columns)):
            return _ids(columns, name)
        return _texts(columns, name)
    first = "id" if has_ids or columns[0].is_unspaced else "title" if part == "corpus" and not columns[0].asks else None
    has_address = len(columns) == 4 and (has_ids or columns[1].is_unspaced)
    if first and len(columns) == 2:
        return (first, "text")
    return ("id", "url", "title", "text") if first == "id" and has_address else None  # MS MARCO's documents


def _ids(columns: list[Column], name: str) -> tuple[str, ...] | None:
    is_graded = columns[-1].all(lambda item: (grade := as_number(item)) is not None and -10 < grade < 10)
    if len(columns) > 2 and (
        "triple" in name or (len(columns) == 3 and not is_graded and not re.search("qrel|judg", name))
    ):
        return ("queryid", "positiveid", *(f"negativeid{number}" for number in range(len(columns) - 2)))
    if len(columns) == 4 and len(set(map(str, columns[1].items))) > 1 and not re.search("qrel|judg", name):
        return None  # that is no iteration
    return QRELS.get(len(columns), ("queryid", "corpusid") if len(columns) == 2 else None)


def _texts(columns: list[Column], name: str) -> tuple[str, ...] | None:
    """A query, then longer texts of one kind; not an id, a title or a category first, nor the answer."""
    query, *passages = columns
    if not passages or any(column.is_numeric or column.is_unspaced or column.is_list for column in columns):
        return None
    is_query = query.asks or query.most(lambda text: not text[0].isupper()) or re.search("pairs|triples", name)
    is_longer = all(query.length <= own.length and not own.asks for own in passages)
    is_alike = all(a.length < 2 * b.length for a, b in itertools.permutations(passages, 2))
    first = [as_text(column.cells[0]) for column in columns]
    is_no_header = is_question(first[0]) or any(len(text.encode()) > 50 or text.endswith((".", "。")) for text in first)
    if is_query and is_longer and is_alike and is_no_header:
        return ("query", "positive", *(f"negative{number}" for number in range(len(passages) - 1)))
    return None


def _has_unknown_header(columns: list[Column]) -> bool:
    """A first row of short words above a column whose every other cell has a digit."""

    def has_digit(cell: object) -> bool:
        return bool(re.search(r"\d", str(cell)))

    first = [str(column.cells[0]) for column in columns]
    is_short = all(len(cell.split()) < 4 and not has_digit(cell) for cell in first)
    return is_short and any(column.cells[1:] and all(map(has_digit, column.cells[1:])) for column in columns)
