"""CSV and TSV, with or without a header, as programs and spreadsheets write them; and plain lines."""

import csv
import itertools
import re
from collections.abc import Iterator

from ...errors import UserError
from .grid import NUM_HEAD_LINES, is_header, records
from .table import Hints, Table, plain_name
from .text import MAX_LINE, TextFile

_PLAIN_COMMENT = re.compile(r"#($|[#\s])")

csv.field_size_limit(MAX_LINE)


def read_delimited(file: TextFile, hints: Hints, may_be_lines: bool = False) -> Table:
    """With `may_be_lines`, a file with no header and no tabs has one text a line."""
    head = list(itertools.islice(_lines(file, hints), NUM_HEAD_LINES))
    delimiter, header_line = _find_header(head, hints) or (_separator(head), None)
    if may_be_lines and not header_line and delimiter != "\t":
        lines = ((number, {"text": line}) for number, line in enumerate(file.lines(), 1) if not line.isspace())
        return Table(str(file.path), "line", lines, encoding=file.encoding)
    rows = _rows(file, hints, delimiter, header_line - 1 if header_line else 0)
    found = records(str(file.path), "line", rows, bool(header_line), hints)
    return Table(str(file.path), "line", found, bool(header_line), file.encoding)


def _lines(file: TextFile, hints: Hints) -> Iterator[str]:
    """A comment becomes an empty line. An id may start with # too, but its line is then shaped like the others."""
    if not hints.has_comments:
        return file.lines()
    usual = next((_shape(line) for line in file.lines() if line.strip() and line[0] != "#"), None)
    return (
        "\n" if line[0] == "#" and (_PLAIN_COMMENT.match(line) or usual not in (None, _shape(line))) else line
        for line in file.lines()
    )


def _shape(line: str) -> int:
    return len(re.split(r"[\s,;]+", line.strip()))


def _find_header(head: list[str], hints: Hints) -> tuple[str, int] | None:
    for number, line in enumerate(head, 1):
        for delimiter in "\t" if "\t" in line else ",;| ":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            is_prose = delimiter == " " and not all(plain_name(cell) in hints.known for cell in cells if cell)
            if len(cells) > 1 and is_header(cells, hints) and not is_prose:
                return delimiter, number
    is_one_column = head and plain_name(head[0]) in (*hints.known, *hints.named) and not re.search("[\t,;|]", head[0])
    return (",", 1) if is_one_column and _separator(head[1:]) != "\t" else None


def _separator(head: list[str]) -> str:
    filled = [line for line in head if line.strip()]
    if filled and sum("\t" in line for line in filled) * 2 >= len(filled):
        return "\t"
    for delimiter in "\t;,|":
        widths = [len(cells) for cells in csv.reader(filled, delimiter=delimiter)]
        usual = max(widths, key=widths.count, default=0)
        if usual > 1 and widths.count(usual) * 2 > len(widths):
            return delimiter
    return " "


def _rows(file: TextFile, hints: Hints, delimiter: str, num_skipped: int) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(_lines(file, hints), num_skipped, None)
    if delimiter == " ":
        yield from ((number, cells) for number, line in enumerate(lines, num_skipped + 1) if (cells := line.split()))
        return
    is_raw = delimiter == "\t" and not _is_quoted(file, num_skipped)
    quoting = csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True)
    number = num_skipped + 1
    try:
        for cells in reader:
            if any(cells):
                yield number, cells
            number = num_skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{file.path}, line {number}: {error}. Close the quotes, and write " inside them as "".'
        ) from None


def _is_quoted(file: TextFile, num_skipped: int) -> bool:
    """In MS MARCO's TSV a quote is just a character; spreadsheets and pandas use quotes to wrap a field.

    One quote that no CSV writer would have left settles it.
    """
    lines: list[str] = []
    doubtful = None

    def with_quotes() -> Iterator[str]:
        for line in itertools.islice(file.lines(), num_skipped, None):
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
        number = next(number for number, line in enumerate(file.lines(), 1) if line == doubtful)
        raise UserError(
            f"{file.path}, line {number}: its quote may be text, or may run on. Save the file as CSV or JSON Lines."
        )
    return True
