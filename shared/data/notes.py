"""All that reading merged, dropped or found doubtful: counted, with a few cases of each."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from .readers.table import Table

_NUM_CASES = 3


class Notes:
    def __init__(self) -> None:
        self.table: Table | None = None  # the one that is being read
        self.number = 0  # of its record
        self._counts: Counter[str] = Counter()
        self._cases: dict[str, list[str]] = defaultdict(list)

    def add(self, what: str, case: str | None = None, count: int = 1) -> None:
        self._counts[what] += count
        if case is not None and len(self._cases[what]) < _NUM_CASES and brief(case) not in self._cases[what]:
            self._cases[what].append(brief(case))

    def add_here(self, what: str) -> None:
        """With the place of the record that is being read."""
        table, is_wanted = self.table, len(self._cases[what]) < _NUM_CASES
        self.add(what, f"{Path(table.source).name} {table.unit} {self.number}" if table and is_wanted else None)

    def as_meta(self) -> dict[str, Any]:
        return {"notes": dict(+self._counts), "cases": dict(self._cases)}


def describe_data(meta: dict[str, Any]) -> str:
    """From the manifest of a store."""
    sizes = ", ".join(f"{count:,} {what}" for what, count in meta["sizes"].items())
    lines = [*meta.get("roles", ()), f"Read {sizes}."]
    for what, count in meta["notes"].items():
        cases = meta.get("cases", {}).get(what)
        lines.append(
            f"  {what}: {count:,}"
            + (f" ({', '.join(cases)}{', …' * (count > len(cases) == _NUM_CASES)})" if cases else "")
        )
    return "\n".join(lines)


def brief(text: str, width: int = 60) -> str:
    """No message quotes more of the data than this."""
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"
