"""Whether a column without a role could change what a table of examples means."""

import itertools
import re
from collections import defaultdict

from ..readers.names import SPLITS
from .sample import Column
from .values import as_number, as_truth
from .vocabulary import ANSWERS

_LABEL = re.compile(
    "label|score|relev|judg|grade|rating|verdict|click|count(?!r|y)|vote|select|correct|accept|imposs|hasanswer|esci"
)
_SPLIT = re.compile("split|^(fold|partition|holdout)$")
_PASSAGES = re.compile("^(hard|random)?neg|negative|^pos(?!t|ition)|wrong|reject|distract")
_ID_OR_TIME = re.compile(
    r"(^|[\W_])(u?u?ids?|idx|index|key|unnamed|row|no|nr|number|year|date|time\w*)($|[\W_\d])|[\W_](at|on)$"
)
_POSTS = ("body", "content", "contents")  # beside an answer, these may be the question's
_ABOUT = re.compile("note|comment|remark|url|link|author|source|prompt|instruct|reason|tags?$|keywords|image|file|meta")


def doubt_about(
    column: Column, query: Column, passages: list[Column], is_sure: bool, is_judged: bool
) -> tuple[str, str] | None:
    """What it looks like, and the role that it would then have.

    Unless `is_sure`, the positive may be another column. Unless `is_judged`, nothing calls the passages relevant.
    """
    if not column.items:
        return None
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", column.name).lower()
    is_bookkeeping = _ID_OR_TIME.search(words) or column.plain in ("iteration", "q0", "qid", "pid", "docid")
    is_text = column.all(lambda item: isinstance(item, str)) and not column.is_numeric
    if _SPLIT.search(column.plain) or (is_text and _names_splits(column)):
        return "a split", "split"
    if _PASSAGES.search(column.plain) and not is_bookkeeping and not column.is_numeric:
        return "more passages", "positive" if column.plain.startswith("pos") else "negative"
    if _LABEL.search(column.plain) and not (is_bookkeeping and not column.is_binary):
        return "a label or a count", "label"
    repeats = column.is_numeric and len(set(column.items)) * 2 <= len(column.items)  # unlike an id
    if column.is_numeric and (repeats and _is_verdict(column, query) if is_bookkeeping else not _is_serial(column)):
        return "a label or a count", "label"
    if not is_bookkeeping and not column.is_numeric and column.most(_is_figure):
        return "a label or a count", "label"
    if not is_judged and any(_is_place_in(column, own) for own in passages):
        return "the place of the positive in a list", "label"
    if not is_judged and is_text and not is_bookkeeping and _has_two_values(column):
        return "a label", "label"
    if is_text and any(_has_same_texts(column, own) for own in passages):
        return "more passages", "negative"
    if (is_bookkeeping and not _is_prose(column)) or (_ABOUT.search(column.plain) and is_sure):
        return None
    if column.is_list and any(_is_parallel(column, own) for own in passages):
        return "a list parallel to the passages", "label"
    if is_text and _is_prose(column):
        is_reply = column.plain in ANSWERS and any(own.plain in _POSTS for own in passages)
        if is_reply or any(column.length > 3 * own.length > 0 for own in passages):
            return "the passage", "positive"
        if any(column.length * 2 > own.length > 0 for own in passages):
            return "more passages", "negative"
    if is_text and not column.is_list and _is_verdict(column, query):
        return "a label", "label"
    return None


def _is_figure(item: object) -> bool:
    return as_number(str(item).rstrip("% ")) is not None


def _names_splits(column: Column) -> bool:
    values = {item.strip().lower() for item in column.items}
    return values <= SPLITS.keys() or (len(values) <= 5 and "train" in map(SPLITS.get, values))


def _has_two_values(column: Column) -> bool:
    return not column.is_list and len(column.items) >= 4 and len(set(column.items)) == 2


def _is_place_in(column: Column, passages: Column) -> bool:
    longest = max(len(cell) if isinstance(cell, list) else 0 for cell in passages.cells)
    return longest > 1 and not _is_serial(column) and column.all(lambda item: as_number(item) in range(longest + 1))


def _is_serial(column: Column) -> bool:
    numbers = [as_number(item) or 0 for item in column.items]
    return not column.is_list and len(numbers) > 4 and all(b - a == 1 for a, b in itertools.pairwise(numbers))


def _is_parallel(column: Column, passages: Column) -> bool:
    lengths = [[len(cell) if isinstance(cell, list) else 0 for cell in own.cells] for own in (column, passages)]
    return lengths[0] == lengths[1] and max(lengths[0]) > 1


def _has_same_texts(column: Column, passages: Column) -> bool:
    own = set(column.items)
    return passages.length > 12 and len(own.intersection(map(str, passages.items))) * 2 > len(own)


def _is_prose(column: Column) -> bool:
    is_wordy = column.most(lambda item: isinstance(item, str) and len(re.findall(r"[^\W\d]", item)) * 2 > len(item))
    is_varied = len(set(map(str, column.items))) * 4 > len(column.items)
    return is_wordy and is_varied and not column.is_unspaced and column.length > 12


def _is_verdict(column: Column, query: Column) -> bool:
    """A few values that tell one query's rows apart, in whatever language."""
    by_query = defaultdict(set)
    for asked, cell in zip(query.cells, column.cells, strict=True):
        by_query[str(asked)].add(str(cell))
    varies = column.is_list or any(len(own) > 1 for own in by_query.values())
    return len(set(column.items)) <= 5 and (varies or any(as_truth(item) is not None for item in column.items))
