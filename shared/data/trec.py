"""TREC's two files: judgments and runs."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from .ranking import NOTHING, Ranking
from .readers.examples import QRELS_COLUMNS
from .readers.files import read_file
from .readers.records import BadRecord, Record, Records, as_grade, as_id, key_among
from .readers.tables import read_table
from .readers.vocabulary import GRADE, PASSAGE_ID, QUERY_ID
from .store import Corpus, Split

_RUN_COLUMNS = {6: ("queryid", "", "corpusid", "rank", "score", "tag"), 3: ("queryid", "corpusid", "rank")}


def read_qrels(path: Path) -> dict[str, dict[str, int]]:
    qrels: dict[str, dict[str, int]] = defaultdict(dict)

    def add(record: Record) -> None:
        (query, passage), grade = pair_of(record), as_grade(record[key_among(record, GRADE)])
        qrels[query][passage] = max(grade, qrels[query].get(passage, grade))

    read_file(path, lambda cells: QRELS_COLUMNS.get(len(cells))).for_each(add)
    if not qrels:
        raise UserError(f"{path} holds no judgments. Check the file.")
    return dict(qrels)


def read_run(path: Path) -> dict[str, dict[str, float]]:
    """Six columns as TREC has them, or MS MARCO's three: query, passage, rank."""
    run: dict[str, dict[str, float]] = defaultdict(dict)

    def add(record: Record) -> None:
        query, passage = pair_of(record)
        if passage in run[query]:
            raise BadRecord(f"passage {passage!r} is listed twice for query {query!r}. Remove one")
        try:
            score = float(record["score"]) if "score" in record else -int(record[key_among(record, ("rank",))])
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise BadRecord("the score or rank is not a number. Write lines as: query Q0 passage rank score tag")
        run[query][passage] = score

    rows = read_table(path, {*QUERY_ID, *PASSAGE_ID, "rank", "score"}, lambda cells: _RUN_COLUMNS.get(len(cells)))
    Records(str(path), "line", rows).for_each(add)
    return dict(run)


def run_lines(ranking: Ranking, split: Split, corpus: Corpus) -> Iterator[str]:
    ranking = ranking.without_itself(split)
    for query, rows, scores in zip(split.ids, ranking.rows, ranking.scores, strict=True):
        for rank, (row, score) in enumerate(zip(rows[rows != NOTHING].tolist(), scores.tolist(), strict=False), 1):
            line = f"{query} Q0 {corpus.ids[row]} {rank} {score:.9g} ance\n"
            if len(line.split()) != 6:
                raise UserError(f"A TREC run cannot hold ids with spaces: {query!r}, {corpus.ids[row]!r}. Rename them.")
            yield line


def pair_of(record: Record) -> tuple[str, str]:
    return as_id(record[key_among(record, QUERY_ID)]), as_id(record[key_among(record, PASSAGE_ID)])
