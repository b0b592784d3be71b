"""From a cell to an id, a text, a label, a split or a list."""

import ast
import json
import math
import re
from typing import Any

from ..notes import brief
from ..readers.names import SPLITS
from ..readers.table import BadRecord

TRUTHS: dict[str, bool] = dict.fromkeys(("true", "yes", "y", "relevant", "positive"), True)
TRUTHS |= dict.fromkeys(("false", "no", "n", "irrelevant", "not relevant", "negative"), False)

_ITEM = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*|True|False|None|nan)"""
_FLAT_LIST = re.compile(rf"\[\s*(?:{_ITEM}(?:\s*,\s*|\s+|(?=\])))*+\]", re.DOTALL)


def quoted(value: Any) -> str:
    return json.dumps(brief(value, 40), ensure_ascii=False) if isinstance(value, str) else brief(repr(value), 40)


def is_blank(value: Any) -> bool:
    return value is None or value != value or value == [] or (isinstance(value, str) and not value.strip())  # NaN too


def as_id(value: Any) -> str:
    """Ids are text: `007` and `7` differ. A JSON number counts as its digits."""
    if isinstance(value, str) and (value := value.strip()):
        return value
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    raise BadRecord(f"{quoted(value)} is not an id. Use text or a whole number")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if is_blank(value):
        return ""
    if isinstance(value, int | float):
        return str(value)
    if is_conversation(value):
        return "\n".join(as_text(turn["content"]) for turn in value if turn["role"] != "system")
    raise BadRecord(f"a {type(value).__name__} stands where text should. Use a string")


def is_conversation(value: Any) -> bool:
    """As ms-swift writes one text."""
    return isinstance(value, list) and all(
        isinstance(turn, dict) and turn.keys() >= {"role", "content"} for turn in value
    )


def as_number(value: Any) -> float | None:
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_truth(value: Any) -> bool | None:
    return value if isinstance(value, bool) else TRUTHS.get(value.strip().lower()) if isinstance(value, str) else None


def as_grade(value: Any, min_grade: int, cut: float | None) -> int:
    if isinstance(value, bool) or (number := as_number(value)) is None:
        if (truth := as_truth(value)) is None:
            raise BadRecord(f"{quoted(value)} is not a label. Use 0 or no for not relevant, and 1 or yes for relevant")
        return min_grade * truth
    if cut is not None:
        return min_grade * (number >= cut)
    if not number.is_integer() or abs(number) > 1_000_000:
        raise BadRecord(
            f"{quoted(value)} is not a whole label. Say from where a passage is relevant: --set data.label_cut=0.5"
        )
    return int(number)


def as_split(value: Any) -> str:
    if (split := SPLITS.get(as_text(value).lower())) is None:
        raise BadRecord(f"{quoted(value)} is not a split. Write train, dev or test")
    return split


def as_list(value: Any) -> Any:
    """A list or a record that pandas wrote into a cell, as JSON, Python or NumPy spells it. All else stays as it is."""
    if not isinstance(value, str) or (text := value.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return value
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        if _FLAT_LIST.fullmatch(text):  # NumPy leaves the commas out, and Python would join such strings
            return [None if item == "nan" else ast.literal_eval(item) for item in re.findall(_ITEM, text, re.DOTALL)]
        is_nested = re.match(r"\{'|\[\s*[\[{]", text)
        return ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", text)) if is_nested else value
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return value
