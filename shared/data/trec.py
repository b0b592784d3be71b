"""TREC's two files: judgments and runs."""

import math
from collections import defaultdict
from pathlib import Path

from ..errors import UserError
from .records import BadRecord, Record, as_id, for_each, pick
from .sources import PASSAGE_ID, QUERY_ID, judgment_of, read_judgments
from .tables import read_table


def read_qrels(path: Path) -> dict[str, dict[str, int]]:
    qrels: dict[str, dict[str, int]] = defaultdict(dict)

    def add(record: Record) -> None:
        query, passage, grade = judgment_of(record)
        qrels[query][passage] = max(grade, qrels[query].get(passage, grade))

    for_each(path, read_judgments(path), add)
    if not qrels:
        raise UserError(f"{path} holds no judgments. Check the file.")
    return dict(qrels)


def read_run(path: Path) -> dict[str, dict[str, float]]:
    """Six columns as TREC has them, or MS MARCO's three: query, passage, rank."""
    run: dict[str, dict[str, float]] = defaultdict(dict)
    columns = {6: (QUERY_ID[0], "", PASSAGE_ID[0], "rank", "score", "tag"), 3: (QUERY_ID[0], PASSAGE_ID[0], "rank")}

    def add(record: Record) -> None:
        query, passage = as_id(pick(record, QUERY_ID)), as_id(pick(record, PASSAGE_ID))
        if passage in run[query]:
            raise BadRecord(f"passage {passage!r} is listed twice for query {query!r}. Remove one")
        try:
            score = float(record["score"]) if "score" in record else -int(pick(record, ("rank",)))
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise BadRecord("the score or rank is not a number. Write lines as: query Q0 passage rank score tag")
        run[query][passage] = score

    for_each(
        path, read_table(path, {*QUERY_ID, *PASSAGE_ID, "rank", "score"}, lambda cells: columns.get(len(cells))), add
    )
    return dict(run)
