"""What the engines have in common: each finds a text's best rows, and this makes rankings of them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...storage.ragged import blocks
from ..ranking import Ranking
from ..store import Corpus, Split

Progress = Callable[[str, float | None], None]  # a phase, and the share of it that is done, if that is known


class Request(NamedTuple):
    split: str
    depth: int
    negatives_only: bool = False  # leave out what is no negative
    queries: np.ndarray | None = None  # rising; by default all


class Found(NamedTuple):
    rows: np.ndarray  # best first
    scores: np.ndarray
    positive_scores: np.ndarray


# A text, how many hits are wanted, and the rows of its positives
Find = Callable[[str, int, np.ndarray], Found]


def ranking_by(
    find: Find, corpus: Corpus, split: Split, request: Request, num_threads: int, on_progress: Progress
) -> Ranking:
    """Passages that share no term with a query are not listed for it."""
    queries = np.arange(len(split)) if request.queries is None else request.queries
    positives, depth, copies = split.positives.take(queries), request.depth, corpus.copies
    ranking = Ranking.empty(len(queries), depth, len(positives.values))

    def fill(block: slice) -> int:
        for place, query in enumerate(queries[block].tolist(), block.start):
            banned = copies.take(split.excluded.row(query)).values if request.negatives_only else ()
            found = find(split.texts[query], depth + len(banned), positives.row(place))
            kept = np.flatnonzero(~np.isin(found.rows, banned))[:depth]
            ranking.rows[place, : len(kept)], ranking.scores[place, : len(kept)] = found.rows[kept], found.scores[kept]
            ranking.positive_scores[slice(*positives.offsets[place : place + 2])] = found.positive_scores
        return block.stop

    threads = ThreadPoolExecutor(num_threads)
    try:
        for done in threads.map(fill, blocks(len(queries), 64)):
            on_progress(f"BM25 for the {request.split} queries", done / len(queries))
    finally:
        threads.shutdown(cancel_futures=True)
    return ranking


def among_hits(rows: np.ndarray, scores: np.ndarray, positives: np.ndarray) -> Found:
    """For an engine that skips, and so knows no score of a positive that it has not found."""
    order = np.lexsort((rows, -scores))
    return Found(rows[order], scores[order], ((positives[:, None] == rows) @ scores).astype(np.float32))
