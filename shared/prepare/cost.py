"""What tokenising and BM25 will take, from doing both on a part of the corpus."""

import tempfile
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..data.bm25.search import engine_for, open_engine
from ..data.store import Dataset
from ..metrics.measures import DEPTH
from ..settings.schema import Settings
from .contents import queries_for_bm25

if TYPE_CHECKING:
    from ..model.encoder import Encoder

_NUM_PASSAGES, _NUM_QUERIES = 5000, 100
_SEARCH_GROWTH = {"bm25s": 0.5, "tantivy": 0.6}  # a query's time, as a power of the number of passages


def preparing_seconds(dataset: Dataset, encoder: "Encoder", settings: Settings) -> float:
    """For Pyserini it is tantivy's time, which is less."""
    corpus, train, dev = dataset.corpus, dataset.split("train"), dataset.split("dev")
    rows = np.unique(np.linspace(0, len(corpus) - 1, _NUM_PASSAGES).astype(int))
    part, times = replace(corpus, ids=corpus.ids.take(rows), texts=corpus.texts.take(rows)), len(corpus) / len(rows)
    tokenising = timeit.timeit(partial(encoder.tokenize, part.texts, "passage"), number=1)
    engine = "bm25s" if engine_for(len(corpus), settings.data.bm25) == "bm25s" else "tantivy"
    queries, some = queries_for_bm25(dataset, settings), list(train.texts.take(np.arange(len(train))[:_NUM_QUERIES]))
    num_searches = len(train if queries is None else queries) + len(dev) * DEPTH / settings.mining.depth
    with tempfile.TemporaryDirectory() as folder:
        started = timeit.default_timer()
        find, num_threads = open_engine(part, engine, Path(folder), lambda *_: None)
        indexing = timeit.default_timer() - started
        searching = timeit.timeit(lambda: [find(text, settings.mining.depth, rows[:1]) for text in some], number=1)
    a_search = searching / len(some) * times ** _SEARCH_GROWTH[engine] / num_threads
    return (tokenising + indexing) * times + a_search * num_searches
