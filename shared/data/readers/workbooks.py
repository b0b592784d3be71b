"""Excel and OpenDocument workbooks: a table for each visible sheet that holds anything."""

from pathlib import Path
from typing import Any

from ...errors import UserError
from .grid import NUM_HEAD_LINES, is_header, records
from .table import Hints, Table


def read_workbook(path: Path, hints: Hints) -> dict[str, Table]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_path(path)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods") for name in names}
    except (CalamineError, OSError) as error:
        raise UserError(f"Cannot read {path} as a workbook: {error!s:.120}. Check the file.") from None
    return {name: _table(f"{path}, sheet {name!r}", sheet, hints) for name, sheet in sheets.items() if sheet.start}


def _table(source: str, sheet: Any, hints: Hints) -> Table:
    cells, (first_row, first_column) = [[_as_typed(value) for value in row] for row in sheet.to_python()], sheet.start
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():  # a cell merged downwards stands in each row
        column = left - first_column
        for row in cells[top - first_row + 1 : bottom - first_row + 1] if top >= first_row else ():
            if 0 <= column < len(row):
                row[column] = cells[top - first_row][column]
    rows = [(number, row) for number, row in enumerate(cells, first_row + 1) if any(row)]
    header = next((place for place, (_, row) in enumerate(rows[:NUM_HEAD_LINES]) if is_header(row, hints)), None)
    return Table(source, "row", records(source, "row", rows[header:], header is not None, hints), header is not None)


def _as_typed(value: Any) -> str:
    """A workbook holds every number as a float."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
