"""The first records of a table, and what each column's values look like."""

import re
import statistics
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ..readers.table import Record, plain_name
from . import vocabulary
from .values import as_list, as_number, as_truth, is_blank, is_conversation, quoted

_QUESTION = re.compile(r"^(how|what|why|when|where|which|who|can|do|does|is|are)\b|[?？]\s*$", re.IGNORECASE)


class Column:
    def __init__(self, name: str, cells: list[Any]) -> None:
        self.name, self.plain = name, plain_name(name)
        self.stem = self.plain.rstrip("0123456789")
        parsed = [as_list(cell) for cell in cells]
        num_written = sum(one is not other for one, other in zip(cells, parsed, strict=True))
        self.has_lists_as_text = num_written * 2 >= max(1, sum(not is_blank(cell) for cell in cells))
        self.cells = parsed if self.has_lists_as_text else cells

    @cached_property
    def is_list(self) -> bool:
        return any(isinstance(cell, list) for cell in self.cells)

    @property
    def is_data_as_text(self) -> bool:
        """Such as a product's attributes in JSON: records, but not ones that stand for a passage by its text or id."""
        keys = {plain_name(str(key)) for cell in self.cells if isinstance(cell, dict) for key in cell}
        return keys.isdisjoint(vocabulary.PASSAGE) and not keys <= vocabulary.KNOWN

    @cached_property
    def items(self) -> list[Any]:
        """Every value that is not blank, those within lists too."""
        within = (cell if isinstance(cell, list) and not is_conversation(cell) else [cell] for cell in self.cells)
        return [item for items in within for item in items if not is_blank(item)]

    def all(self, holds: Callable[[Any], object]) -> bool:
        return bool(self.items) and all(map(holds, self.items))

    def most(self, holds: Callable[[Any], object]) -> bool:
        return sum(map(bool, map(holds, self.items))) * 2 > len(self.items)

    @property
    def is_numeric(self) -> bool:
        return self.all(lambda item: as_number(item) is not None or as_truth(item) is not None)

    @property
    def is_binary(self) -> bool:
        return self.all(lambda item: as_number(item) in (-1, 0, 1) or as_truth(item) is not None)

    @property
    def is_unspaced(self) -> bool:
        """As ids are."""
        return self.all(lambda item: str(item).isascii() and " " not in str(item).strip())

    @property
    def asks(self) -> bool:
        return self.most(is_question)

    @cached_property
    def length(self) -> float:
        """Of its usual text, in bytes."""
        return statistics.median(
            [len(item.encode(errors="replace")) for item in self.items if isinstance(item, str)] or [0]
        )

    def fields(self) -> list["Column"]:
        """Those of the records within it, as `column.field`."""
        keys = {key: None for item in self.items if isinstance(item, dict) for key in item}
        return [Column(f"{self.name}.{key}", [field_of(cell, key) for cell in self.cells]) for key in keys]


def field_of(cell: Any, key: str) -> Any:
    """Of a record, or of each in a list."""
    if isinstance(cell, list):
        return [field_of(item, key) for item in cell]
    return cell.get(key) if isinstance(cell, dict) else None


def columns_of(records: list[Record]) -> list[Column]:
    return [Column(name, [record[name] for record in records]) for name in records[0]]


def is_question(value: Any) -> bool:
    return isinstance(value, str) and bool(_QUESTION.search(value))


def listed(values: list[Any], most: int = 12) -> str:
    return ", ".join(map(quoted, values[:most])) + ", …" * (len(values) > most)
