"""One refresh without training, written for other trainers."""

import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from ..shared.data.store import Corpus, Split
from ..shared.errors import UserError
from ..shared.options import gather_options, locations_of, settings_from
from ..shared.ranking import NOTHING
from .files import writing
from .inputs import open_dataset, open_encoder
from .request import Request

Format = Literal["sentence-transformers", "flagembedding", "tevatron", "ids"]
Rows = Iterator[dict[str, Any]]

logger = logging.getLogger(__name__)


def mine(
    out: str | Path,
    *,
    format: Format = "sentence-transformers",
    negatives: int | None = None,
    split: str = "train",
    **request: Unpack[Request],
) -> int:
    """Write each query's hardest `negatives` (by default `mining.depth`) as JSON Lines. Returns the number of lines."""
    settings = settings_from(gather_options(**request))
    if format not in _FORMATS or not settings.model.name:
        raise UserError(f"Mining needs a model, and one of these formats: {', '.join(_FORMATS)}.")
    if negatives is not None and not 1 <= negatives <= 10_000:
        raise UserError(f"Cannot mine {negatives} negatives a query. Ask for 1 to 10,000.")
    mining = settings.mining.model_copy(update={"depth": negatives or settings.mining.depth})
    with writing(out, locations_of(settings)) as file:
        dataset = open_dataset(settings.data, split)
        corpus, queries = dataset.corpus, dataset.split(split)

        from ..inferencer.mine import mine as mine_ranking

        ranking, count = mine_ranking(open_encoder(settings.model), queries, corpus, mining), 0
        lengths = (ranking.rows != NOTHING).sum(1)
        # Its rows are columns of a table, so all need the same number of negatives.
        most = (
            int(lengths[lengths > 0].min(initial=mining.depth)) if format == "sentence-transformers" else mining.depth
        )
        if most < mining.depth or not lengths.all():
            logger.info(
                "Some queries have only %d negatives; %d have none, and are left out.", most, (lengths == 0).sum()
            )
        for query in np.flatnonzero(lengths).tolist():
            length = min(most, lengths[query])
            for row in _FORMATS[format](
                queries, corpus, query, ranking.rows[query, :length], ranking.scores[query, :length]
            ):
                file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
                count += 1
    return count


def _sentence_transformers(split: Split, corpus: Corpus, query: int, rows: np.ndarray, scores: np.ndarray) -> Rows:
    negatives = {f"negative_{number}": text for number, text in enumerate(corpus.texts.take(rows), 1)}
    for positive in corpus.texts.take(split.positives.row(query)):
        yield {"query": split.texts[query], "positive": positive, **negatives}


def _flagembedding(split: Split, corpus: Corpus, query: int, rows: np.ndarray, scores: np.ndarray) -> Rows:
    positives, negatives = (list(corpus.texts.take(part)) for part in (split.positives.row(query), rows))
    yield {"query": split.texts[query], "pos": positives, "neg": negatives}


def _tevatron(split: Split, corpus: Corpus, query: int, rows: np.ndarray, scores: np.ndarray) -> Rows:
    positives, negatives = (
        [{"docid": corpus.ids[row], "title": "", "text": corpus.texts[row]} for row in part]
        for part in (split.positives.row(query), rows)
    )
    yield {
        "query_id": split.ids[query],
        "query": split.texts[query],
        "positive_passages": positives,
        "negative_passages": negatives,
    }


def _ids(split: Split, corpus: Corpus, query: int, rows: np.ndarray, scores: np.ndarray) -> Rows:
    yield {
        "query_id": split.ids[query],
        "negative_ids": list(corpus.ids.take(rows)),
        "scores": scores.astype(float).round(6).tolist(),
    }


_FORMATS: dict[str, Callable[[Split, Corpus, int, np.ndarray, np.ndarray], Rows]] = {
    "sentence-transformers": _sentence_transformers,
    "flagembedding": _flagembedding,
    "tevatron": _tevatron,
    "ids": _ids,
}
