"""What the benchmarks share: reading and writing data sets, and printing tables."""

import gzip
import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Without a network, name folders in these variables.
TINY = os.environ.get("TINY", "google/bert_uncased_L-2_H-128_A-2")
MINILM = os.environ.get("MINILM", "sentence-transformers/all-MiniLM-L6-v2")
E5 = os.environ.get("E5", "intfloat/e5-small-v2")
CROSS = os.environ.get("CROSS", "cross-encoder/ms-marco-MiniLM-L6-v2")


def read_jsonl(path: Path) -> list[dict]:
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        return [json.loads(line) for line in file]


def read_beir(folder: Path) -> tuple[dict[str, str], dict[str, str], dict[str, list[tuple[str, str, int]]]]:
    corpus, queries = (
        {
            row["_id"]: f"{row.get('title') or ''} {row['text']}".strip()
            for row in read_jsonl(next(folder.glob(pattern)))
        }
        for pattern in ("corpus.jsonl*", "queries.jsonl*")
    )
    qrels = {
        path.stem: [
            (query, passage, int(grade)) for query, passage, grade in map(str.split, path.read_text().splitlines()[1:])
        ]
        for path in folder.glob("qrels/*.tsv")
    }
    return corpus, queries, qrels


def write_beir(
    folder: Path,
    corpus: Iterable[tuple[str, str]],
    queries: Iterable[tuple[str, str]],
    qrels: dict[str, list[tuple[str, str, int]]],
) -> Path:
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    for name, texts in (("corpus", corpus), ("queries", queries)):
        with (folder / f"{name}.jsonl").open("w") as file:
            file.writelines(json.dumps({"_id": key, "text": text}) + "\n" for key, text in texts)
    for split, rows in qrels.items():
        (folder / "qrels" / f"{split}.tsv").write_text(
            "".join(f"{q}\t{p}\t{grade}\n" for q, p, grade in [("query-id", "corpus-id", "score"), *rows])
        )
    return folder


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, to be pasted into docs/."""
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.3f}" + (f" ± {statistics.stdev(values):.3f}" if values[1:] else "")


def hardware() -> str:
    import torch

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.backends.cpu.get_cpu_capability()
    return f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, {device}, torch {torch.__version__}"


def timed(action: Callable[[], T], repeats: int) -> tuple[float, T]:
    """The fastest of a few runs, and what the last one returned."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - started)
    return min(times), result
