"""The wall-clock time of every command and of the Python interface, on a small and a large input."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import TINY, hardware, print_table, timed, write_beir
from sentence_transformers import SentenceTransformer

from ance import api
from ance.shared.data.sources import read_texts
from ance.shared.settings.schema import DataSettings

SIZES = {"small": (300, 200), "large": (60_000, 10_000)}  # passages, queries
QUERY = "what is the capital of norway"
PEER = "from sentence_transformers import SentenceTransformer as S; import json, sys, numpy; "
PEER += "numpy.save(sys.argv[3], S(sys.argv[1]).encode([json.loads(line)['text'] for line in open(sys.argv[2])]))"


def generated(source: Path, folder: Path, num_passages: int, num_queries: int) -> list[str]:
    """Passages of 20 to 60 words, cut at random from MS MARCO's text; a query is six words of its passage."""
    words, rng = " ".join(read_texts(source, DataSettings(), False)).split(), np.random.default_rng(0)
    cuts = zip(rng.integers(len(words) - 60, size=num_passages), rng.integers(20, 61, num_passages), strict=True)
    texts = [" ".join(words[start : start + length]) for start, length in cuts]
    queries = [(str(row), " ".join(rng.permutation(texts[row].split())[:6])) for row in range(num_queries)]
    judged = [(query, query, 1) for query, _ in queries]
    qrels = {"train": judged[num_queries // 10 :], "test": judged[: num_queries // 10]}
    write_beir(folder, ((str(row), text) for row, text in enumerate(texts)), queries, qrels)
    return texts


def commands(folder: Path) -> dict[str, str]:
    start = f"--data data --model {TINY} --set train.steps=100"
    lines = {
        "run --dry-run": f"run run {start} --dry-run",
        "prepare": f"prepare run {start}",
        "run": "run run",
        "status": "status run",
        "negatives": "negatives run",
        "report": "report run",
        "review": "review run",
        "export": "export run plain",
        "export --index": "export run indexed --index",
        "search": "search indexed norway",
        "eval": "eval --data data --model plain",
        "eval --model bm25": "eval --data data --model bm25",
        "mine": "mine --data data --model plain --out mined.jsonl",
        "mine --negatives 5": "mine --data data --model plain --out mined.jsonl --negatives 5",
        "encode": "encode --model plain --input data/corpus.jsonl --out vectors.npy",
    }
    whole = {f"`ance {name}`": ["-m", "ance.scripts", *line.split()] for name, line in lines.items()}
    whole["The same in a script of the peer's"] = ["-c", PEER, "plain", "data/corpus.jsonl", "vectors.npy"]

    def run(arguments: list[str]) -> None:
        subprocess.run(
            [sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )

    return {name: f"{timed(lambda: run(arguments), 1)[0]:.1f} s" for name, arguments in whole.items()}


def calls(folder: Path, texts: list[str]) -> dict[str, str]:
    ours, theirs = api.load(folder / "indexed"), SentenceTransformer(str(folder / "plain"))
    some = texts[:5000]
    actions = {
        "`api.load`": lambda: api.load(folder / "indexed"),
        "`Retriever.search`": lambda: ours.search(QUERY),
        "`Retriever.encode`, one query": lambda: ours.encode([QUERY], "query"),
        "The peer's, one query": lambda: theirs.encode_query([QUERY]),
        "`Retriever.encode`, up to 5,000 passages": lambda: ours.encode(some),
        "The peer's, those passages": lambda: theirs.encode_document(some),
    }
    return {
        name: f"{1000 * timed(action, 2 if 'passages' in name else 10)[0]:,.1f} ms" for name, action in actions.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    source, columns = parser.parse_args().data / "formats/msmarco/passages.tsv.gz", []
    print(hardware())
    for sizes in SIZES.values():
        with tempfile.TemporaryDirectory() as scratch:
            texts = generated(source, Path(scratch, "data"), *sizes)
            columns.append(commands(Path(scratch)) | calls(Path(scratch), texts))
    header = [f"{passages:,} passages, {queries:,} queries" for passages, queries in SIZES.values()]
    print_table(
        "Wall-clock time", ["", *header], ([name, *(column[name] for column in columns)] for name in columns[0])
    )


if __name__ == "__main__":
    main()
