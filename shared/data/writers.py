"""Mined negatives in the forms that other trainers read."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from .ranking import NOTHING, Ranking
from .store import Corpus, Split

Format = Literal["sentence-transformers", "flagembedding", "tevatron", "ids"]
Rows = Iterator[dict[str, Any]]

logger = logging.getLogger(__name__)


def mined_rows(format: Format, ranking: Ranking, split: Split, corpus: Corpus, depth: int) -> Rows:
    lengths = (ranking.rows != NOTHING).sum(1)
    # Its rows are columns of a table, so all need the same number of negatives.
    most = int(lengths[lengths > 0].min(initial=depth)) if format == "sentence-transformers" else depth
    if most < depth or not lengths.all():
        logger.info("Some queries have only %d negatives; %d have none, and are left out.", most, (lengths == 0).sum())
    for query in np.flatnonzero(lengths).tolist():
        length = min(most, lengths[query])
        yield from FORMATS[format](split, corpus, query, ranking.rows[query, :length], ranking.scores[query, :length])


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


FORMATS: dict[str, Callable[[Split, Corpus, int, np.ndarray, np.ndarray], Rows]] = {
    "sentence-transformers": _sentence_transformers,
    "flagembedding": _flagembedding,
    "tevatron": _tevatron,
    "ids": _ids,
}
