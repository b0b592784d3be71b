"""CSV and TSV, with or without a header, as programs and spreadsheets write them."""

import csv
import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from ...errors import UserError
from .records import Record, plain_name, read_lines

_NUM_HEAD_LINES, _NUM_TITLE_LINES = 30, 6

Columns = Callable[[list[str]], Sequence[str] | None]

logger = logging.getLogger(__name__)


def read_table(path: Path, known: Collection[str], columns_of: Columns) -> Iterator[tuple[int, Record]]:
    """A header is the first row with two `known` names. Without one, `columns_of` names the cells of the first row."""
    head = list(itertools.islice(read_lines(path), _NUM_HEAD_LINES))
    delimiter, header_line = _find_header(head, known)
    rows = _rows(path, delimiter, header_line - 1 if header_line else 0)
    names: Sequence[str] | None = [plain_name(cell) for cell in next(rows)[1]] if header_line else None
    if names and (twice := [name for name in names if name in known and names.count(name) > 1]):
        raise UserError(f"{path}, line {header_line}: two columns are called {twice[0]!r}. Rename or remove one.")
    for number, cells in rows:
        if names is None and number < _NUM_TITLE_LINES and " " in cells[0].strip() and not any(cells[1:]):
            logger.info("%s, line %d: taken as a title.", path, number)
            continue
        if names is None and (names := columns_of(cells[:-1] if cells[2:] and not cells[-1] else cells)) is None:
            raise UserError(
                f"{path}, line {number}: cannot tell what these {len(cells)} columns are. Add a header such as "
                "query,positive or id,text. Judgments have 3 or 4 columns, and a TREC run 6; to train on ids, give "
                "--corpus and --queries as well."
            )
        if len(cells) != len(names) and (any(cells[len(names) :]) or any(names[len(cells) :])):
            raise UserError(
                f"{path}, line {number}: {len(cells)} fields, where there should be {len(names)}. "
                "Complete the line, or put quotes round text that holds the separator."
            )
        yield number, dict(zip(names, cells, strict=False))


def _find_header(head: list[str], known: Collection[str]) -> tuple[str, int | None]:
    for number, line in enumerate(head, 1):
        for delimiter in "\t,;| ":
            cells = [cell for cell in next(csv.reader([line], delimiter=delimiter), []) if cell.strip()]
            num_known = len({plain_name(cell) for cell in cells}.intersection(known))
            # A line of prose can hold two such words as well, but not as most of what it says.
            is_tabbed_prose = delimiter != "\t" and "\t" in line
            if num_known >= (len(cells) if delimiter == " " else 2) > 1 and not is_tabbed_prose:
                return delimiter, number
    filled = [line for line in head if line.strip()]
    if filled and sum("\t" in line for line in filled) * 2 >= len(filled):
        return "\t", None
    for delimiter in "\t;,|":
        widths = [len(cells) for cells in csv.reader(filled, delimiter=delimiter)]
        if widths and sum(width == widths[0] > 1 for width in widths) * 2 > len(widths):
            return delimiter, None
    return " ", None


def _rows(path: Path, delimiter: str, num_skipped: int) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(read_lines(path), num_skipped, None)
    if delimiter == " ":
        yield from ((number, cells) for number, line in enumerate(lines, num_skipped + 1) if (cells := line.split()))
        return
    is_raw = delimiter == "\t" and not _is_quoted(path, num_skipped)
    quoting = csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True)
    number = num_skipped + 1
    try:
        for cells in reader:
            if any(cells):
                yield number, cells
            number = num_skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f'{path}, line {number}: {error}. Close the quotes, and write " inside them as "".') from None


def _is_quoted(path: Path, num_skipped: int) -> bool:
    """In MS MARCO's TSV a quote is just a character; spreadsheets and pandas use quotes to wrap a field.

    One quote that no CSV writer would have left settles it.
    """
    lines: list[str] = []
    doubtful = None

    def with_quotes() -> Iterator[str]:
        for line in itertools.islice(read_lines(path), num_skipped, None):
            if lines or '"' in line:
                lines.append(line)
                yield line

    try:
        for cells in csv.reader(with_quotes(), delimiter="\t", strict=True):
            text = "".join(lines)
            if any(cell.replace('"', '""') not in text for cell in cells if '"' in cell):
                return False
            if len(lines) > 1 and {line.count("\t") + 1 for line in lines} == {len(cells)}:
                doubtful = doubtful or lines[0]
            lines.clear()
    except csv.Error:
        return False
    if doubtful:
        number = next(number for number, line in enumerate(read_lines(path), 1) if line == doubtful)
        raise UserError(
            f"{path}, line {number}: its quote may be text, or may run on. Save the file as CSV or JSON Lines."
        )
    return True
