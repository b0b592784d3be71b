"""The review loop: suspects out as a spreadsheet, verdicts back in."""

import csv
import io
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..inferencer.teachers.suspects import Suspect, find_suspects
from ..shared.data.evidence import ID_PREFIX, PairReader
from ..shared.errors import UserError
from ..shared.run.reviews import Reviews
from ..shared.storage.pairs import PairTable
from .inputs import open_run

_MAX_CELL = 30_000  # characters; a spreadsheet's cell holds 32,767

logger = logging.getLogger(__name__)


def suspects(run: str | Path, limit: int = 100) -> list[Suspect]:
    """The negatives most likely to be relevant after all."""
    directory, data = open_run(run)
    return directory.patiently(lambda: find_suspects(directory, data, limit))


def review_sheet(run: str | Path, limit: int = 100) -> str:
    """The top suspects as CSV, with an empty `verdict` column to fill with yes (relevant) or no."""
    rows = [
        [
            "",
            found.query,
            found.positive,
            found.passage,
            "; ".join(found.reasons),
            found.suspicion,
            *_ids(found.query_id, found.passage_id),
        ]
        for found in suspects(run, limit)
    ]
    return _csv(["verdict", "query", "positive", "suspect", "reasons", "suspicion", "query_id", "passage_id"], rows)


def verdict_sheet(run: str | Path) -> str:
    """Every verdict in force, as CSV that another run can take."""
    directory, data = open_run(run)
    verdicts = Reviews(directory).verdicts()
    pairs = zip(
        verdicts.values, data.train.ids.take(verdicts.queries), data.corpus.ids.take(verdicts.rows), strict=True
    )
    return _csv(
        ["verdict", "query_id", "passage_id"], (["yes" if value else "no", *_ids(*ids)] for value, *ids in pairs)
    )


def submit_verdicts(run: str | Path, file: str | Path) -> int:
    """Take the verdicts in a file. They apply from the next generation. Returns how many there were."""
    directory, data = open_run(run)
    reader = PairReader(data.corpus, data.train)
    verdicts = reader.verdicts(Path(file))
    for what, count in (+reader.counts).items():
        logger.info("%s: %d", what, count)
    if not len(verdicts):
        raise UserError(f"{file} has no verdict on a pair of this run. Check its ids, and write yes or no as verdicts.")
    Reviews(directory).submit(verdicts)
    return len(verdicts)


def submit_verdict(run: str | Path, query_id: str, passage_id: str, relevant: bool | None) -> None:
    """One verdict; None takes it back."""
    directory, data = open_run(run)
    query, row = data.train.ids.find([query_id]), data.corpus.originals_of([passage_id])
    if min(query[0], row[0]) < 0:
        raise UserError(
            f"{directory.root} has no training query {query_id!r} or no passage {passage_id!r}. Check the ids."
        )
    Reviews(directory).submit(PairTable.of(query, row, [np.nan if relevant is None else float(relevant)]))


def _ids(*ids: str) -> list[str]:
    return [ID_PREFIX + text for text in ids]


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [header, *([_inert(cell) for cell in row] for row in rows)]
    )
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, and a terminal obeys control characters."""
    if not isinstance(cell, str) or (cell.startswith(ID_PREFIX) and cell.isprintable()):
        return cell
    text = "".join(character if character.isprintable() else " " for character in cell[:_MAX_CELL])
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text
