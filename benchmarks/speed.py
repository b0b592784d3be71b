"""Time ance and sentence-transformers in turn, with the same model, text and cores, and print the ratios."""

import argparse
import gzip
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from common import MINILM, hardware, print_table, read_beir, write_beir

from ance.inferencer.search.precision import OVERLAP_DEPTH, overlap

ON_GPU = torch.cuda.is_available()
BASE = "google-bert/bert-base-uncased"
SHAPES = {"minilm": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}, "base": {}}

# Passages, and the length at which they are cut.
CASES = {
    "minilm-short": (2400, 256),
    "minilm-long": (600, 256),
    "base-short": (320, 256),
    "base-long": (80, 512),
}
GPU_CASES = {"base-short": (30_000, 256), "base-long": (5000, 512), "minilm-short": (30_000, 256)}


def write_case(folder: Path, data: Path, length: str, size: int) -> Path:
    """Real texts, paired arbitrarily: MS MARCO's are short, SciFact's long. Repeats get a number."""
    with gzip.open(data / "formats/msmarco/queries.dev.small.tsv.gz", "rt") as file:
        queries = list(dict.fromkeys(line.split("\t")[1].strip() for line in file))[: max(64, size // 4)]
    with gzip.open(data / "formats/msmarco/passages.tsv.gz", "rt") as file:
        texts = [line.split("\t")[1].strip() for line in file]
    texts = list(dict.fromkeys(texts if length == "short" else read_beir(data / "scifact")[0].values()))
    passages = [text if row < len(texts) else f"{row} {text}" for row, text in zip(range(size), itertools.cycle(texts))]
    pairs = [(str(row), str(row * size // len(queries)), 1) for row in range(len(queries))]
    numbered = ([(str(row), text) for row, text in enumerate(texts)] for texts in (passages, queries))
    return write_beir(folder, *numbered, {"train": pairs, "dev": pairs[: len(pairs) // 10]})


def random_model(folder: Path, size: str, tokenizer: str) -> str:
    transformers.BertModel(transformers.BertConfig(**SHAPES[size])).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return str(folder)


def measure(python: str, side: str, jobs: list[dict], scratch: Path) -> list[dict]:
    """In a process of its own, so that neither side inherits the other's threads or memory."""
    (scratch / "jobs.json").write_text(json.dumps(jobs))
    done = subprocess.run(
        [python, Path(__file__).with_name(f"speed_{side}.py"), scratch / "jobs.json"], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return [job | result for job, result in zip(jobs, json.loads((scratch / "jobs.json").read_text()), strict=True)]


def top(vectors: str) -> np.ndarray:
    """The top 200, or the top twentieth of a corpus so small that 200 would be easy to match."""
    stored = {name: torch.from_numpy(array) for name, array in np.load(vectors).items()}
    return (
        (stored["queries"][:500] @ stored["passages"].T)
        .topk(min(OVERLAP_DEPTH, len(stored["passages"]) // 20))
        .indices.numpy()
    )


def compare(name: str, options: argparse.Namespace, scratch: Path) -> dict[str, list[object]]:
    (size, length), (num_passages, tokens) = name.split("-"), (GPU_CASES if ON_GPU else CASES)[name]
    model = MINILM if size == "minilm" else BASE
    if options.random_weights:
        model = random_model(scratch / size, size, options.random_weights)
    case = {
        "model": model,
        "data": str(write_case(scratch / name, options.data, length, num_passages)),
        "tokens": tokens,
    }
    case |= {
        "batch_size": 32,
        "encoding_batch": 512 if ON_GPU else 32,
        "repeats": options.repeats,
        "dropout": options.dropout,
    }
    case |= {"warm_up": 10, "steps": 30} if ON_GPU else {"warm_up": 1, "steps": 3 if name == "minilm-short" else 2}
    if not ON_GPU:
        case["batch_size"] = {"minilm-short": 32, "minilm-long": 16, "base-short": 8, "base-long": 2}[name]

    def job(work: str, how: str) -> dict:
        once = {"repeats": 1} if how == "fp32" else {}  # it takes long enough to be steady
        return case | once | {"work": work, "how": how, "vectors": str(scratch / f"{how}.npz")}

    rows: dict[str, list[object]] = {}
    ours = {
        found["work"]: found
        for found in measure(sys.executable, "ours", [job(work, "ours") for work in options.work], scratch)
    }
    ways = {
        "encode": ("fp32", "bf16", *["fp16"] * ON_GPU),
        "refresh": ("fp32", *["fp16"] * ON_GPU),
        "train": ("fp32", "bf16"),
    }
    theirs = measure(sys.executable, "theirs", [job(work, how) for work in options.work for how in ways[work]], scratch)
    if options.peer_python and "encode" in ours:
        theirs += measure(
            options.peer_python, "theirs", [job("encode", how) for how in ("onnx-int8", "openvino")], scratch
        )
        if "refresh" in ours:
            how = min((found for found in theirs if found["work"] == "encode"), key=lambda found: found["seconds"])[
                "how"
            ]
            theirs += measure(options.peer_python, "theirs", [job("refresh", how)], scratch)

    def cell(found: dict) -> str:
        if found["work"] != "encode":
            value = found["seconds"] if found["work"] == "refresh" else case["batch_size"] / found["seconds"]
            return f"{found['how']} {value:,.1f}".removeprefix("ours ")
        text = f"{found['how']} {num_passages / found['seconds']:,.0f}"
        text += f" ({overlap(top(str(scratch / 'fp32.npz')), top(found['vectors'])):.2f})"
        return text + (
            f"; {found['tokens_per_second'] / 1e6:.2f} M tokens/s from ids" if "tokens_per_second" in found else ""
        )

    for work, mine in ours.items():
        peers = [found for found in theirs if found["work"] == work]
        rows[work] = [
            name,
            cell(mine),
            ", ".join(map(cell, peers)),
            *ratios(mine, peers[0], min(peers, key=lambda found: found["seconds"])),
        ]
    return rows


def compare_late(options: argparse.Namespace, scratch: Path) -> None:
    """The same model on both sides: no marker tokens, no query expansion and no skipped punctuation."""
    case = {"model": MINILM, "data": str(write_case(scratch / "late", options.data, "short", 2400)), "tokens": 180}
    case |= {"work": "train", "scoring": "late", "batch_size": 32, "warm_up": 1, "steps": 3, "dropout": 0.1}
    (ours,) = measure(sys.executable, "ours", [case], scratch)
    theirs = measure(options.pylate_python, "theirs", [case | {"how": how} for how in ("fp32", "bf16")], scratch)
    row = [
        *(f"{found['seconds']:.2f}" for found in (ours, *theirs)),
        *ratios(ours, min(theirs, key=lambda found: found["seconds"])),
    ]
    print_table(
        "A late-interaction step: seconds", ["ance", "PyLate fp32", "PyLate bf16", "Against its fastest"], [row]
    )


def ratios(ours: dict, *theirs: dict) -> list[str]:
    return [f"{found['seconds'] / ours['seconds']:.1f}×" for found in theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=["base-short"] if ON_GPU else list(CASES))
    parser.add_argument("--work", nargs="+", default=["encode", "refresh", "train"])
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts, on both sides")
    parser.add_argument(
        "--peer-python", help="a Python with sentence-transformers[onnx,openvino], which pin older libraries"
    )
    parser.add_argument(
        "--random-weights", metavar="TOKENIZER", help="download nothing: use this folder's BERT tokenizer"
    )
    parser.add_argument("--pylate-python", help="a Python with PyLate, to compare late interaction too")
    options = parser.parse_args()
    print(hardware())
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        if options.pylate_python:
            compare_late(options, Path(scratch))
        for name in options.cases:
            results.append(compare(name, options, Path(scratch)))
            print(results[-1], file=sys.stderr, flush=True)
    titles = {
        "encode": "Encoding: passages a second (overlap)",
        "refresh": "One refresh: seconds",
        "train": "Training: queries a second",
    }
    for work in options.work if results else ():
        header = ["Case", "ance", "sentence-transformers", "Against its default", "Against its fastest"]
        print_table(titles[work], header, [result[work] for result in results])


if __name__ == "__main__":
    main()
