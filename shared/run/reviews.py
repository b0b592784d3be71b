"""People's verdicts: one folder for each submission, never pruned. Of several on one pair, the latest counts."""

import re
import uuid

from ..errors import Damaged, UserError
from ..storage.pairs import PairTable
from ..storage.publish import Published, publish
from .directory import Run


class Reviews:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._names: list[str] = []
        self._verdicts = PairTable.of([], [], [])

    def verdicts(self) -> PairTable:
        """The golden set, overruled by the reviews, without those taken back."""
        table, evidence = self._submitted(), self._run.part("evidence")
        if (evidence / "verdicts.keys.npy").exists():
            table = PairTable.load(evidence, "verdicts").updated(table)
        return PairTable(table.keys[table.values >= 0], table.values[table.values >= 0])

    def _submitted(self) -> PairTable:
        """1 for relevant, 0 for not, and NaN where a verdict was taken back. Only new submissions are read."""
        names = self._listed()
        if names[: len(self._names)] != self._names:
            self._names, self._verdicts = [], PairTable.of([], [], [])
        for name in names[len(self._names) :]:
            try:
                submission = Published.open(self._run.reviews / name).verify()
            except Damaged as error:
                raise UserError(f"{error.finding}. Restore it, or remove it and submit its verdicts again.") from None
            self._verdicts = self._verdicts.updated(PairTable.load(submission.path, "verdicts"))
            self._names.append(name)
        return self._verdicts

    def submit(self, verdicts: PairTable) -> None:
        """Numbered, not dated: clocks do not agree across machines."""
        number = max((int(name.split("-")[0]) for name in self._listed()), default=0) + 1
        with publish(self._run.reviews / f"{number:08d}-{uuid.uuid4().hex[:8]}", {"count": len(verdicts)}) as folder:
            verdicts.save(folder, "verdicts")

    def _listed(self) -> list[str]:
        return sorted(path.name for path in self._run.reviews.glob("*") if re.fullmatch(r"\d+-\w+", path.name))
