"""BM25: the negatives of the warm start, and the baseline that a trained model has to beat."""

import shutil
import tempfile
from pathlib import Path

from ...devices.machine import all_cores
from ...storage.publish import scratch_beside
from ..ranking import Ranking
from ..store import Corpus, Dataset
from .engine import Find, Progress, Request, ranking_by
from .lucene import search_with_lucene

_LARGE = 50_000  # passages


def search_bm25(
    dataset: Dataset,
    engine: str | None,
    requests: list[Request],
    scratch: Path | None = None,
    on_progress: Progress = lambda phase, done: None,
) -> list[Ranking]:
    """One ranking for each request, with a list for each of its queries."""
    corpus, folder = dataset.corpus, scratch_beside(Path(scratch or tempfile.gettempdir(), "bm25"))
    folder.mkdir(0o700)
    try:
        if engine == "pyserini":
            return search_with_lucene(dataset.folder, requests, folder, on_progress)
        find, num_threads = open_engine(corpus, engine_for(len(corpus), engine), folder, on_progress)
        return [ranking_by(find, corpus, dataset.split(own.split), own, num_threads, on_progress) for own in requests]
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def engine_for(num_passages: int, asked: str | None) -> str:
    return asked or ("tantivy" if num_passages >= _LARGE else "bm25s")


def open_engine(corpus: Corpus, engine: str, folder: Path, on_progress: Progress) -> tuple[Find, int]:
    """And the number of threads that can search it."""
    if engine == "tantivy":
        from .skipping import Tantivy

        return Tantivy(corpus, folder, on_progress), all_cores()

    from .in_memory import BM25

    return BM25(corpus, on_progress), 1
