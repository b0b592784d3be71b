"""BM25 on Pyserini, in a child process, so that the JVM's memory and signal handlers stay out of the trainer."""

import importlib.util
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from ...devices.machine import all_cores
from ...devices.process import SUPERVISOR_VARIABLE, die_with_launcher
from ...errors import UserError
from ..ranking import Ranking
from ..store import Dataset
from .engine import Find, Found, Progress, Request, among_hits, ranking_by

MIN_JAVA = 21
_PROGRESS = "progress: "
_SPARE = 16  # hits, for a query with more positives than the first of its batch


def check_installation() -> None:
    if importlib.util.find_spec("pyserini") is None:
        raise UserError("data.bm25=pyserini needs the extra [pyserini]. Install it, or set data.bm25=tantivy.")
    cure = f"Install a JDK {MIN_JAVA} or newer and point JAVA_HOME at it, or set data.bm25=tantivy."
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


def search_with_lucene(texts: Path, requests: list[Request], folder: Path, on_progress: Progress) -> list[Ranking]:
    check_installation()
    # Pyserini builds an OpenAI client on import, which wants a key although it is never called.
    environment = os.environ | {"OPENAI_API_KEY": "unused", SUPERVISOR_VARIABLE: str(os.getpid())}
    (folder / "requests.json").write_text(json.dumps(requests, default=np.ndarray.tolist))
    command, said = [sys.executable, "-P", "-m", __name__, str(texts), str(folder)], ""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            for line in child.stdout or ():
                if line.startswith(_PROGRESS):
                    on_progress(*json.loads(line.removeprefix(_PROGRESS)))
                else:
                    said = (said + line)[-2000:]
        except BaseException:
            child.kill()
            raise
    if child.returncode:
        raise RuntimeError(f"Pyserini failed:\n{said}")
    return [Ranking.load(folder / str(number)) for number in range(len(requests))]


def _main(texts: str, folder: str) -> None:
    die_with_launcher()
    from pyserini.index.lucene import LuceneIndexer  # type: ignore
    from pyserini.search.lucene import LuceneSearcher  # type: ignore

    dataset, index, threads = Dataset.load(Path(texts)), f"{folder}/index", all_cores()
    sample = "".join(next(dataset.corpus.texts.batches(1000)))
    is_chinese = len(re.findall("[\u3400-\u9fff]", sample)) > 0.2 * len(sample)
    indexer, first = (
        LuceneIndexer(args=["-index", index, "-language", "zh" if is_chinese else "en"], threads=threads),
        0,
    )
    for batch in dataset.corpus.texts.batches():
        indexer.add_batch_dict([{"id": str(row), "contents": text} for row, text in enumerate(batch, first) if text])
        first += len(batch)
        _tell("indexing for BM25", first / len(dataset.corpus))
    indexer.close()
    searcher = LuceneSearcher(index)
    if is_chinese:
        searcher.set_language("zh")
    requests = json.loads(Path(folder, "requests.json").read_text())
    for number, (split, depth, negatives_only, queries) in enumerate(requests):
        own = dataset.split(split)
        queries = np.arange(len(own)) if queries is None else np.array(queries, int)
        find = _batched(searcher, list(own.texts.take(queries)), threads)
        Path(folder, str(number)).mkdir()
        ranking = ranking_by(find, dataset.corpus, own, Request(split, depth, negatives_only, queries), 1, _tell)
        ranking.save(Path(folder, str(number)))


def _batched(searcher: Any, texts: list[str], threads: int) -> Find:
    """For `texts` in their order. Java's own threads search some ahead, since Python's cannot call it side by side."""
    ahead: deque[Any] = deque()
    remaining, depth = iter(texts), 0

    def find(text: str, count: int, positives: np.ndarray) -> Found:
        nonlocal depth
        if not ahead:
            batch, depth = list(itertools.islice(remaining, 256)), count + _SPARE
            found = searcher.batch_search(batch, list(map(str, range(len(batch)))), depth, threads)
            ahead.extend(found[str(place)] for place in range(len(batch)))
        hits = ahead.popleft()
        hits = hits if count <= depth else searcher.search(text, count)
        rows = np.array([int(hit.docid) for hit in hits], int)
        return among_hits(rows, np.array([hit.score for hit in hits], np.float32), positives)

    return find


def _tell(*progress: object) -> None:
    print(_PROGRESS + json.dumps(progress), flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
