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

from ance.inferencer.backend import OVERLAP_DEPTH, overlap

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
GPU_CASES = {"minilm-short": (50_000, 256), "base-short": (50_000, 256), "base-long": (10_000, 512)}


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
    case |= {"batch_size": 32, "encoding_batch": 512 if ON_GPU else 32, "repeats": options.repeats}
    case |= {"warm_up": 10, "steps": 30} if ON_GPU else {"warm_up": 1, "steps": 3 if name == "minilm-short" else 2}
    if not ON_GPU:
        case["batch_size"] = {"minilm-short": 32, "minilm-long": 16, "base-short": 8, "base-long": 2}[name]

    def job(work: str, how: str) -> dict:
        return case | {"work": work, "how": how, "vectors": str(scratch / f"{how}.npz")}

    rows: dict[str, list[object]] = {}
    ours = {
        found["work"]: found
        for found in measure(sys.executable, "ours", [job(work, "ours") for work in options.work], scratch)
    }
    if "encode" in ours:
        ways = [
            job("encode", how) | {"repeats": 1} if how == "fp32" else job("encode", how)
            for how in ("fp32", "bf16", *["fp16"] * ON_GPU)
        ]
        theirs = measure(sys.executable, "theirs", ways, scratch)
        if options.peer_python:
            theirs += measure(
                options.peer_python, "theirs", [job("encode", how) for how in ("onnx-int8", "openvino")], scratch
            )
        mine, fastest, exact = (
            ours["encode"],
            min(theirs, key=lambda found: found["seconds"]),
            top(theirs[0]["vectors"]),
        )

        def cell(found: dict) -> str:
            agreement = "" if options.random_weights else f" ({overlap(exact, top(found['vectors'])):.2f})"
            return f"{found['how']} {num_passages / found['seconds']:,.0f}{agreement}"

        from_ids = f"; {mine['tokens_per_second'] / 1e6:.2f} M tokens/s from ids" if ON_GPU else ""
        rows["encode"] = [name, cell(mine) + from_ids, ", ".join(map(cell, theirs)), *ratios(mine, theirs[0], fastest)]
    if "refresh" in ours:
        theirs = measure(sys.executable, "theirs", [job("refresh", "fp32") | {"repeats": 1}], scratch)
        how = fastest["how"] if "encode" in ours else "bf16"
        theirs += measure(
            options.peer_python if how in ("onnx-int8", "openvino") else sys.executable,
            "theirs",
            [job("refresh", how)],
            scratch,
        )
        cells = ", ".join(f"{found['how']} {found['seconds']:.1f}" for found in theirs)
        rows["refresh"] = [name, f"{ours['refresh']['seconds']:.1f}", cells, *ratios(ours["refresh"], *theirs)]
    if "train" in ours:
        theirs = measure(sys.executable, "theirs", [job("train", how) for how in ("fp32", "bf16")], scratch)
        cells = ", ".join(f"{found['how']} {case['batch_size'] / found['seconds']:,.1f}" for found in theirs)
        mine, fastest = ours["train"], min(theirs, key=lambda found: found["seconds"])
        rows["train"] = [name, f"{case['batch_size'] / mine['seconds']:,.1f}", cells, *ratios(mine, theirs[0], fastest)]
    return rows


def ratios(ours: dict, *theirs: dict) -> list[str]:
    return [f"{found['seconds'] / ours['seconds']:.1f}×" for found in theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(GPU_CASES if ON_GPU else CASES))
    parser.add_argument("--work", nargs="+", default=["encode", "refresh", "train"])
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts, on both sides")
    parser.add_argument(
        "--peer-python", help="a Python with sentence-transformers[onnx,openvino], which pin older libraries"
    )
    parser.add_argument(
        "--random-weights", metavar="TOKENIZER", help="download nothing: use this folder's BERT tokenizer"
    )
    options = parser.parse_args()
    print(hardware())
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            results.append(compare(name, options, Path(scratch)))
            print(results[-1], file=sys.stderr, flush=True)
    titles = {
        "encode": "Encoding: passages a second (overlap)",
        "refresh": "One refresh: seconds",
        "train": "Training: queries a second",
    }
    for work in options.work:
        header = ["Case", "ance", "sentence-transformers", "Against its default", "Against its fastest"]
        print_table(titles[work], header, [result[work] for result in results])


if __name__ == "__main__":
    main()
