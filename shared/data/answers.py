"""Open question answering: a passage that contains a query's answer is no negative for it."""

import functools
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from .ranking import NOTHING, Ranking
from .store import Corpus, Split

EXTRA_DEPTH = 2  # times mining.depth, searched so that enough negatives are left

_NUM_KEPT = 50_000  # passages
_WORD = re.compile("[\u3040-\u30ff\u3400-\u9fff]|[^\\W\u3040-\u30ff\u3400-\u9fff]+")


def has_answers(split: Split) -> bool:
    return bool(len(split.answers.values))


def contains_answer(
    split: Split,
    queries: np.ndarray,
    corpus: Corpus,
    rows: np.ndarray,
    enough: int | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """For rows [queries, n]: whether each passage holds one of its query's answers, as whole words in any case. A list
    is read only until `enough` of it hold none.
    """
    found, folded = np.zeros(rows.shape, bool), functools.lru_cache(_NUM_KEPT)(lambda row: _folded(corpus.texts[row]))
    for place, query in enumerate(queries.tolist()):
        answers = [words for answer in split.answers[query].split("\n") if (words := _WORD.findall(_folded(answer)))]
        # Splitting a passage into words is slow, and few passages hold even an answer's longest word.
        clues, left = [(max(words, key=len), f" {' '.join(words)} ") for words in answers], enough or rows.shape[1]
        for column, row in enumerate(rows[place].tolist() if clues else ()):
            text = folded(row) if row != NOTHING else ""
            for clue, answer in clues:
                if clue in text and answer in f" {' '.join(_WORD.findall(text))} ":
                    found[place, column] = True
                    break
            else:
                if not (left := left - 1):
                    break
        on_progress()
    return found


def without_answers(
    ranking: Ranking,
    split: Split,
    queries: np.ndarray,
    corpus: Corpus,
    depth: int,
    on_progress: Callable[[], None] = lambda: None,
) -> Ranking:
    """The first `depth` of each list that do not hold an answer."""
    if not has_answers(split):
        return ranking.first(depth)
    return ranking.without(contains_answer(split, queries, corpus, ranking.rows, depth, on_progress), depth)


def search_depth(split: Split, depth: int) -> int:
    return depth * EXTRA_DEPTH if has_answers(split) else depth


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
