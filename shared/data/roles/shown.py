"""Saying how each file was read, and refusing a setting that found nothing to act on."""

import re
from pathlib import Path
from typing import Any

from ...errors import UserError
from ..readers.table import Table
from .decide import Context, Roles


class Shown:
    """Numbered pieces that were read alike stand once."""

    def __init__(self) -> None:
        self.columns: list[dict[str, Any]] = []
        self._lines: dict[str, str] = {}

    def add(self, table: Table, roles: Roles) -> None:
        path = Path(table.source)
        name = f"{path.parent.name}/{path.name}" if path.parent.name in ("qrels", "corpus", "queries") else path.name
        how = f"{f' ({table.encoding})' if table.encoding else ''}: {roles}"
        if (key := re.sub(r"\d+-of-\d+", "", name) + how) not in self._lines and len(self._lines) < 20:
            self._lines[key] = name + how
            self.columns.append(
                {"file": name, "encoding": table.encoding, "roles": roles.columns, "unused": roles.unused}
            )

    def lines(self) -> list[str]:
        return list(self._lines.values())

    def check_all_used(self, context: Context) -> None:
        settings, read = context.settings, "; ".join(self.lines()[:4])
        for setting in settings.columns:
            if setting not in context.found:
                raise UserError(f"--column {setting} names no column that could have that role. Read so far: {read}")
        if settings.label_cut is not None and not any("label" in own["roles"] for own in self.columns):
            raise UserError(f"data.label_cut has no effect, since no column is a label. Read so far: {read}")
        if settings.encoding and not any(own["encoding"] for own in self.columns):
            raise UserError("data.encoding has no effect, since no file is text. Leave it out.")
