"""Rows of cells, from a text table or a sheet, as records."""

import itertools
import logging
from collections.abc import Iterable

from ...errors import UserError
from .table import Hints, Rows, numbered, plain_name

NUM_HEAD_LINES = 30  # within which a header stands
_NUM_TITLE_LINES = 6

logger = logging.getLogger(__name__)


def is_header(cells: list[str], hints: Hints) -> bool:
    """A row of prose can hold a known name as well, but not two."""
    names = {plain_name(cell) for cell in cells if cell.strip()}
    return len(names.intersection(hints.known)) > 1 or not names.isdisjoint(hints.named)


def records(source: str, unit: str, rows: Iterable[tuple[int, list[str]]], has_header: bool, hints: Hints) -> Rows:
    """`rows` start at the header, if there is one."""
    rows = iter(rows)
    for number, cells in rows:
        if has_header:
            names = _names(f"{source}, {unit} {number}", cells, hints)
        elif number < _NUM_TITLE_LINES and " " in cells[0].strip() and not any(cells[1:]):
            logger.info("%s, %s %d: taken as a title.", source, unit, number)
            continue
        else:
            names = numbered(len(cells) - bool(cells[2:] and not cells[-1]))
            rows = itertools.chain([(number, cells)], rows)
        break
    else:
        return
    width, least = len(names), len(names) if not has_header else max(n for n, c in enumerate(cells, 1) if c.strip())
    header = set(cells) if has_header else set()
    for number, cells in rows:
        if cells[0] in header and set(cells) == header:  # files that were joined end to end
            names = _names(f"{source}, {unit} {number}", cells, hints)
            continue
        if len(cells) != width:
            if len(cells) < least or any(cells[width:]):
                raise UserError(
                    f"{source}, {unit} {number}: {len(cells)} fields, where there should be {width}. "
                    "Complete the line, or put quotes round text that holds the separator."
                )
            cells = cells + [""] * (width - len(cells))
        yield number, dict(zip(names, cells, strict=False))


def _names(place: str, cells: list[str], hints: Hints) -> list[str]:
    """A column without a name, or with another's, goes by its number."""
    names, plain = [], list(map(plain_name, cells))
    for number, (cell, name) in enumerate(zip(cells, plain, strict=True), 1):
        if plain.count(name) > 1 and (name in hints.known or name in hints.named):
            raise UserError(f"{place}: two columns are called {cell.strip()!r}. Rename one.")
        names.append(cell.strip() if cell.strip() not in ("", *names) else f"{cell.strip() or 'Unnamed:'} {number}")
    return names
