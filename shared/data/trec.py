"""TREC's two files: judgments and runs."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from ..settings.schema import DataSettings
from .ranking import NOTHING, Ranking
from .readers.files import read_file
from .readers.table import BadRecord, Record
from .roles.decide import Context
from .roles.follow import with_roles
from .roles.pairs import key_among, read_named
from .roles.shown import Shown
from .roles.values import as_grade, as_id
from .roles.vocabulary import PASSAGE_ID, QUERY_ID
from .sources import hints_for
from .store import Corpus, Split

logger = logging.getLogger(__name__)

_RUN_COLUMNS = {6: ("queryid", "", "corpusid", "rank", "score", "tag"), 3: ("queryid", "corpusid", "rank")}


def read_qrels(settings: DataSettings) -> dict[str, dict[str, int]]:
    """Without the queries and the passages, so that whatever names them is an id."""
    qrels: dict[str, dict[str, int]] = defaultdict(dict)
    context, shown = Context(settings, True, lambda _: True, lambda _: True), Shown()
    for table in read_file(Path(settings.qrels or ""), hints_for(settings, has_comments=True)):
        for number, record, roles in with_roles(table, "examples", context, shown.add):
            try:
                if roles.columns.keys() - {"query", "positive"} != {"query_id", "positive_id", "label"}:
                    raise BadRecord(f"judgments need a query id, a passage id and a label, but these have {roles}")
                query, passage, label = (
                    record[roles.columns[role][0]] for role in ("query_id", "positive_id", "label")
                )
                grades, grade = qrels[as_id(query)], as_grade(label, settings.min_grade, settings.label_cut)
                grades[as_id(passage)] = max(grade, grades.get(as_id(passage), grade))
            except BadRecord as error:
                raise UserError(f"{table.place(number)}: {error}.") from None
    if not qrels:
        raise UserError(f"{settings.qrels} holds no judgments. Check the file.")
    shown.check_all_used(context)
    logger.info("\n".join(shown.lines()))
    return dict(qrels)


def read_run(path: Path) -> dict[str, dict[str, float]]:
    """Six columns as TREC has them, or MS MARCO's three: query, passage, rank."""
    run: dict[str, dict[str, float]] = defaultdict(dict)

    def add(record: Record) -> None:
        query, passage = (as_id(record[key_among(record, names)]) for names in (QUERY_ID, PASSAGE_ID))
        if passage in run[query]:
            raise BadRecord(f"passage {passage!r:.60} is listed twice for query {query!r:.60}. Remove one")
        try:
            score = float(record["score"]) if "score" in record else -int(record[key_among(record, ("rank",))])
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise BadRecord("the score or rank is not a number. Write lines as: query Q0 passage rank score tag")
        run[query][passage] = score

    deque(read_named(path, _RUN_COLUMNS, has_comments=True).map(add), 0)
    return dict(run)


def run_lines(ranking: Ranking, split: Split, corpus: Corpus) -> Iterator[str]:
    ranking = ranking.without_itself(split)
    for query, rows, scores in zip(split.ids, ranking.rows, ranking.scores, strict=True):
        for rank, (row, score) in enumerate(zip(rows[rows != NOTHING].tolist(), scores.tolist(), strict=False), 1):
            line = f"{query} Q0 {corpus.ids[row]} {rank} {score:.9g} ance\n"
            if len(line.split()) != 6:
                raise UserError(f"A TREC run cannot hold ids with spaces: {query!r}, {corpus.ids[row]!r}. Rename them.")
            yield line
