"""BM25 on Pyserini, in a child process, so that the JVM's memory and signal handlers stay out of the trainer."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ...devices.process import SUPERVISOR_VARIABLE, die_with_launcher
from ...errors import UserError
from ...storage.publish import scratch_beside
from ..ranking import Ranking
from ..store import Corpus, Dataset, Split

MIN_JAVA = 21


def check_installation() -> None:
    if importlib.util.find_spec("pyserini") is None:
        raise UserError("data.bm25=pyserini needs the extra [pyserini]. Install it, or set data.bm25=bm25s.")
    cure = f"Install a JDK {MIN_JAVA} or newer and point JAVA_HOME at it, or set data.bm25=bm25s."
    java = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if "JAVA_HOME" in os.environ else None)
    if java is None:
        raise UserError(f"Pyserini needs Java, and there is none. {cure}")
    version = re.search(
        r'version "(?:1\.)?(\d+)', subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    )
    if not version or int(version[1]) < MIN_JAVA:
        raise UserError(
            f"{java} is Java {version[1] if version else 'of no known version'}, too old for Pyserini. {cure}"
        )


def search_with_lucene(texts: Path, requests: list[tuple[str, int, bool]], scratch: Path | None) -> list[Ranking]:
    check_installation()
    # Pyserini builds an OpenAI client on import, which wants a key although it is never called.
    environment = os.environ | {"OPENAI_API_KEY": "unused", SUPERVISOR_VARIABLE: str(os.getpid())}
    folder = scratch_beside(Path(scratch or tempfile.gettempdir(), "lucene"))
    folder.mkdir(0o700)
    try:
        command = [sys.executable, "-P", "-m", __name__, str(texts), str(folder), json.dumps(requests)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"Pyserini failed:\n{done.stderr[-2000:]}")
        return [Ranking.load(Path(folder, str(number))) for number in range(len(requests))]
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _main(texts: str, folder: str, requests: str) -> None:
    die_with_launcher()
    from pyserini.index.lucene import LuceneIndexer  # type: ignore
    from pyserini.search.lucene import LuceneSearcher  # type: ignore

    dataset, index, threads = Dataset.load(Path(texts)), f"{folder}/index", os.cpu_count() or 1
    sample = "".join(next(dataset.corpus.texts.batches(1000)))
    is_chinese = len(re.findall("[\u3400-\u9fff]", sample)) > 0.2 * len(sample)
    indexer, first = (
        LuceneIndexer(args=["-index", index, "-language", "zh" if is_chinese else "en"], threads=threads),
        0,
    )
    for batch in dataset.corpus.texts.batches():
        indexer.add_batch_dict([{"id": str(row), "contents": text} for row, text in enumerate(batch, first) if text])
        first += len(batch)
    indexer.close()
    searcher = LuceneSearcher(index)
    if is_chinese:
        searcher.set_language("zh")
    for number, (split, depth, negatives_only) in enumerate(json.loads(requests)):
        Path(folder, str(number)).mkdir()
        _search(searcher, dataset.corpus, dataset.split(split), depth, negatives_only, threads).save(
            Path(folder, str(number))
        )


def _search(searcher: Any, corpus: Corpus, split: Split, depth: int, negatives_only: bool, threads: int) -> Ranking:
    ranking, first = Ranking.empty(len(split), depth, len(split.positives.values)), 0
    for batch in split.texts.batches(256):
        queries = range(first, first := first + len(batch))
        banned = [corpus.copies.take(split.excluded.row(query)).values for query in queries]
        found = searcher.batch_search(batch, list(map(str, queries)), depth + max(map(len, banned)), threads)
        for query, unwanted in zip(queries, banned, strict=True):
            scores = {int(hit.docid): hit.score for hit in found[str(query)]}
            begin, end = split.positives.offsets[query : query + 2]
            ranking.positive_scores[begin:end] = [scores.get(row, 0) for row in split.positives.row(query).tolist()]
            rows = np.fromiter(scores, int)
            rows = (rows[~np.isin(rows, unwanted)] if negatives_only else rows)[:depth].tolist()
            ranking.rows[query, : len(rows)], ranking.scores[query, : len(rows)] = rows, [scores[row] for row in rows]
    return ranking


if __name__ == "__main__":
    _main(*sys.argv[1:])
