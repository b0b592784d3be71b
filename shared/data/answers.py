"""Open question answering: a passage that contains a query's answer is no negative for it."""

import re
import unicodedata

import numpy as np

from .ranking import NOTHING, Ranking
from .store import Corpus, Split

EXTRA_DEPTH = 2  # times mining.depth, searched so that enough negatives are left

_WORD = re.compile("[\u3040-\u30ff\u3400-\u9fff]|[^\\W\u3040-\u30ff\u3400-\u9fff]+")


def has_answers(split: Split) -> bool:
    return bool(len(split.answers.values))


def contains_answer(split: Split, queries: np.ndarray, corpus: Corpus, rows: np.ndarray) -> np.ndarray:
    """For rows [queries, n]: whether each passage holds one of its query's answers, as whole words in any case."""
    found, texts = np.zeros(rows.shape, bool), {NOTHING: ""}
    for place, query in enumerate(queries.tolist()):
        answers = [words for answer in split.answers[query].split("\n") if (words := _words(answer)).strip()]
        for column, row in enumerate(rows[place].tolist() if answers else ()):
            if row not in texts:
                texts[row] = _words(corpus.texts[row])
            found[place, column] = any(answer in texts[row] for answer in answers)
        if len(texts) > 50_000:
            texts = {NOTHING: ""}
    return found


def without_answers(ranking: Ranking, split: Split, queries: np.ndarray, corpus: Corpus, depth: int) -> Ranking:
    """The first `depth` of each list that do not hold an answer."""
    if not has_answers(split):
        return Ranking(ranking.rows[:, :depth], ranking.scores[:, :depth], ranking.positive_scores)
    return ranking.without(contains_answer(split, queries, corpus, ranking.rows), depth)


def search_depth(split: Split, depth: int) -> int:
    return depth * EXTRA_DEPTH if has_answers(split) else depth


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(unicodedata.normalize('NFKC', text).casefold()))} "
