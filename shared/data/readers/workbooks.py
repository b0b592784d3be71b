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
        sheets = {name: book.get_sheet_by_name(name) for name in names}
    except (CalamineError, OSError) as error:
        raise UserError(f"Cannot read {path} as a workbook: {error!s:.120}. Check the file.") from None
    return {name: _table(f"{path}, sheet {name!r}", sheet, hints) for name, sheet in sheets.items() if sheet.start}


def _table(source: str, sheet: Any, hints: Hints) -> Table:
    cells = ([_as_typed(value) for value in row] for row in sheet.to_python())
    rows = [(number, row) for number, row in enumerate(cells, sheet.start[0] + 1) if any(row)]
    header = next((place for place, (_, row) in enumerate(rows[:NUM_HEAD_LINES]) if is_header(row, hints)), None)
    return Table(source, "row", records(source, "row", rows[header:], header is not None, hints), header is not None)


def _as_typed(value: Any) -> str:
    """A workbook holds every number as a float."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
