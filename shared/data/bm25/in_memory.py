"""BM25 on bm25s, for a small corpus: it scores every passage for every query."""

import sys
from collections import defaultdict

import numpy as np
import Stemmer

from ..store import Corpus
from .engine import Found, Progress
from .words import WORD, spaced

# If bm25s finds JAX it starts it, and JAX takes three quarters of the GPU. Numba is only slow to import.
_HIDDEN = {"jax", "numba"} - set(sys.modules)
sys.modules.update(dict.fromkeys(_HIDDEN))  # type: ignore
try:
    import bm25s
finally:
    for _name in _HIDDEN:
        del sys.modules[_name]

K1, B = 1.2, 0.75
_STOPWORDS = frozenset(bm25s.stopwords.STOPWORDS_EN)


class BM25:
    def __init__(self, corpus: Corpus, on_progress: Progress) -> None:
        self._size, self._terms, documents = len(corpus), _Terms(), []
        for texts in corpus.texts.batches():
            on_progress("indexing for BM25", len(documents) / len(corpus))
            documents += map(self._terms.of, texts)
        self._num_terms = len(self._terms.stems)
        self._index = bm25s.BM25(k1=K1, b=B, csc_backend="scipy")
        if self._num_terms:
            self._index.index((documents, dict(self._terms.stems)), create_empty_token=False, show_progress=False)

    def __call__(self, text: str, count: int, positives: np.ndarray) -> Found:
        terms = [term for term in self._terms.of(text) if term < self._num_terms]
        scores = self._index.get_scores_from_ids(terms) if terms else np.zeros(self._size, np.float32)
        rows = np.flatnonzero(scores > 0)
        if len(rows) > count:  # among these alone: selection is slow where most values are equal
            found = scores[rows]
            rows = rows[found >= np.partition(found, -count)[-count]]
        rows = rows[np.argsort(-scores[rows], kind="stable")[:count]]
        return Found(rows, scores[rows], scores[positives])


class _Terms(dict[str, int]):
    """Numbers words by their stem, stemming each word once."""

    def __init__(self) -> None:
        self.stems: dict[str, int] = defaultdict(lambda: len(self.stems))
        self._stemmer = Stemmer.Stemmer("english")

    def __missing__(self, word: str) -> int:
        self[word] = self.stems[self._stemmer.stemWord(word)]
        return self[word]

    def of(self, text: str) -> list[int]:
        return [self[word] for word in WORD.findall(spaced(text).lower()) if word not in _STOPWORDS]
