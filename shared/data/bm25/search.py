"""BM25 on bm25s: the negatives of the warm start, and the baseline that a trained model has to beat."""

import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import Stemmer

from ..ranking import Ranking
from ..store import Corpus, Dataset, Split
from .lucene import search_with_lucene

# If bm25s finds JAX it starts it, and JAX takes three quarters of the GPU. Numba is only slow to import.
_HIDDEN = {"jax", "numba"} - set(sys.modules)
sys.modules.update(dict.fromkeys(_HIDDEN))  # type: ignore
try:
    import bm25s
finally:
    for _name in _HIDDEN:
        del sys.modules[_name]

K1, B = 1.2, 0.75

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: words are not set apart, so these are indexed as pairs of characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile("[\\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]+")  # with marks
_STOPWORDS = frozenset(bm25s.stopwords.STOPWORDS_EN)


def search_bm25(
    dataset: Dataset, engine: str, requests: list[tuple[str, int, bool]], scratch: Path | None = None
) -> list[Ranking]:
    """One ranking for each request: a split, a depth, and whether to leave out what is no negative."""
    if engine == "pyserini":
        return search_with_lucene(dataset.folder, requests, scratch)
    index = BM25(dataset.corpus)
    return [index.search(dataset.split(split), depth, negatives_only) for split, depth, negatives_only in requests]


class BM25:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._terms = _Terms()
        documents = list(map(self._terms.of, corpus.texts))
        self._num_terms = len(self._terms.stems)
        self._index = bm25s.BM25(k1=K1, b=B, csc_backend="scipy")
        if self._num_terms:
            self._index.index((documents, dict(self._terms.stems)), create_empty_token=False, show_progress=False)

    def search(self, split: Split, depth: int, negatives_only: bool) -> Ranking:
        """Passages that share no term with a query are not listed for it."""
        ranking = Ranking.empty(len(split), depth, len(split.positives.values))
        for query, text in enumerate(split.texts):
            terms = [term for term in self._terms.of(text) if term < self._num_terms]
            scores = self._index.get_scores_from_ids(terms) if terms else np.zeros(len(self._corpus), np.float32)
            begin, end = split.positives.offsets[query : query + 2]
            ranking.positive_scores[begin:end] = scores[split.positives.row(query)]
            if negatives_only:
                scores[self._corpus.copies.take(split.excluded.row(query)).values] = 0
            rows = np.flatnonzero(scores > 0)
            if len(rows) > depth:  # among these alone: selection is slow where most values are equal
                found = scores[rows]
                rows = rows[found >= np.partition(found, -depth)[-depth]]
            rows = rows[np.argsort(-scores[rows], kind="stable")[:depth]]
            ranking.rows[query, : len(rows)], ranking.scores[query, : len(rows)] = rows, scores[rows]
        return ranking


class _Terms(dict[str, int]):
    """Numbers words by their stem, stemming each word once."""

    def __init__(self) -> None:
        self.stems: dict[str, int] = defaultdict(lambda: len(self.stems))
        self._stemmer = Stemmer.Stemmer("english")

    def __missing__(self, word: str) -> int:
        self[word] = self.stems[self._stemmer.stemWord(word)]
        return self[word]

    def of(self, text: str) -> list[int]:
        if not text.isascii():
            text = _UNSPACED_RUN.sub(_character_pairs, text)
        return [self[word] for word in _WORD.findall(text.lower()) if word not in _STOPWORDS]


def _character_pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join(run[start : start + 2] for start in range(max(1, len(run) - 1)))} "
