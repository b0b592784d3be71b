"""What ance costs by itself: as the corpus grows, with a partial refresh, for checkpoints, and to start."""

import argparse
import contextlib
import csv
import itertools
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet
import torch
import transformers
from common import MINILM, TINY, hardware, print_table, read_beir, read_jsonl, timed, write_beir

from ance import api
from ance.api.inputs import open_dataset
from ance.inferencer.search.precision import overlap
from ance.shared.data.bm25.engine import Request
from ance.shared.data.bm25.search import search_bm25
from ance.shared.data.building.purpose import Purpose
from ance.shared.devices.device import default_device
from ance.shared.devices.ranks import Ranks
from ance.shared.model.saved.loading import load_encoder
from ance.shared.prepare.parts import Parts
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.prepared import Prepared
from ance.shared.service.lifecycle import Service
from ance.shared.settings.options import settings_from
from ance.shared.settings.schema import DataSettings
from ance.trainer.batches.sampler import Sampler
from ance.trainer.losses import mann_whitney
from ance.trainer.step import Learner

ANCE = [sys.executable, "-P", "-m", "ance.scripts"]
# By itself, since an export of a run that has not finished would first score it.
INDEXING = [sys.executable, "-c"]
INDEXING += [
    """
import sys, pathlib
from ance.inferencer.search.saved_index import write_index
from ance.shared.run.models import ModelSettings, open_encoder
data, out = map(pathlib.Path, sys.argv[1:])
write_index(out, open_encoder(ModelSettings(name=str(data / "model"))), data / "texts")
"""
]


def generated(folder: Path, data: Path, num_passages: int, num_queries: int) -> Path:
    """Passages of 8 to 16 words, cut at random from MedQuAD's text; a query is four words of its passage."""
    words, rng = " ".join(read_beir(data / "medquad")[0].values()).split(), np.random.default_rng(0)
    cuts = zip(
        rng.integers(len(words) - 20, size=(num_passages, 2)).tolist(),
        rng.integers(4, 9, num_passages).tolist(),
        strict=True,
    )
    texts = [" ".join(words[a : a + length] + words[b : b + length]) for (a, b), length in cuts]
    queries = [(str(row), " ".join(texts[row].split()[2:6])) for row in range(num_queries)]
    corpus = ((str(row), text) for row, text in enumerate(texts))
    return write_beir(folder, corpus, queries, {"train": [(query, query, 1) for query, _ in queries]})


def enlarged(folder: Path, data: Path, times: int, num_queries: int) -> Path:
    """wikilinks with some of its training queries. Each further passage is halves of two others, picked at random."""
    (corpus, queries, qrels), rng = read_beir(data / "wikilinks"), np.random.default_rng(0)
    texts = list(corpus.values())
    picks = rng.integers(len(texts), size=((times - 1) * len(texts), 2)).tolist()
    halves = [(text[: (middle := text.find(" ", len(text) // 2))], text[middle:]) for text in texts]
    more = ((f"more-{row}", halves[one][0] + halves[other][1]) for row, (one, other) in enumerate(picks))
    train = [qrels["train"][row] for row in rng.permutation(len(qrels["train"]))[:num_queries]]
    return write_beir(folder, itertools.chain(corpus.items(), more), queries.items(), qrels | {"train": train})


def peak_memory(*commands: list[object], until: Path | None = None, program: list[str] = ANCE) -> list[float]:
    """Run commands side by side. Returns each one's largest resident memory in MB, mapped files apart."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [psutil.Popen([*program, *map(str, command)], **quiet) for command in commands]
    peaks = [0.0] * len(processes)
    while any(process.poll() is None for process in processes):
        for number, process in enumerate(processes):
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                peaks[number] = max(peaks[number], (memory.rss - memory.shared) / 1e6)
                if until and until.exists():
                    process.terminate()
                    process.wait()
        time.sleep(0.05)
    assert not any(process.returncode for process in processes)
    return peaks


def flags(**settings: object) -> list[str]:
    return [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]


def megabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:,.0f} MB"


def growth(data: Path, scratch: Path) -> None:
    """Preparing a default run; then its first refresh, with all the cores; and the index of `export --index`."""
    rows = []
    for times in (1, 10):
        run, folder = scratch / f"run-{times}", enlarged(scratch / f"data-{times}", data, times, 10_000)
        commands = {
            "prepare": ["prepare", run, "--data", folder, "--model", TINY, *flags(train__warm_start_steps=0)],
            "refresh": ["inferencer", run],
            "index": [run / "data", scratch / f"index-{times}"],
        }
        cells = []
        for name, command in commands.items():
            if name == "refresh":
                peak_memory(["trainer", run], until=run / "checkpoints/step-0")
            until = run / "scores/result-1" if name == "refresh" else None
            seconds, (memory,) = timed(
                lambda: peak_memory(command, until=until, program=INDEXING if name == "index" else ANCE), 1
            )
            cells.append(f"{seconds:.0f} s, {memory:,.0f} MB")
            print(times, name, cells[-1], file=sys.stderr, flush=True)
        rows.append([f"{len(Prepared.open(Run(run), verify=False).corpus):,}", *cells, megabytes(run / "data")])
    print_table("Growth, with 10,000 queries", ["Passages", "Prepare", "Refresh", "Index", "data/"], rows)


def bm25(data: Path, scratch: Path) -> None:
    """Each engine's index, and its top 200 for 2,000 queries. Those that cannot take the size are left out."""
    rows = []
    for times, engines in ((1, ("bm25s", "pyserini", "tantivy")), (10, ("tantivy",))):
        folder = enlarged(scratch / f"data-{times}", data, times, 2000)
        dataset = open_dataset(DataSettings(path=str(folder)), Purpose("train"))
        for engine in engines:
            started, marks = time.perf_counter(), []
            note = lambda phase, done: "queries" in phase and marks.append((time.perf_counter(), done))  # noqa: E731
            search_bm25(dataset, engine, [Request("train", 200, True)], scratch, note)
            (first, done), (last, _) = marks[0], marks[-1]
            rows.append(
                [
                    f"{len(dataset.corpus):,}",
                    engine,
                    f"{first - started:.1f} s",
                    f"{(last - first) / (2 * (1 - done)):.2f} ms",
                ]
            )
    print_table("BM25", ["Passages", "Engine", "Indexing", "A query"], rows)


def dry_run(data: Path, scratch: Path) -> None:
    rows = []
    for name in ("wikilinks", "squad"):
        request = {"data": data / name, "model": TINY}
        expected, (seconds, status) = api.estimate(**request), timed(lambda: api.run(scratch / name, **request), 1)
        refreshes = [own for own in status["refreshes"] if own["generation"]]
        scores = (own["nDCG@10"] for own in (status["bm25"], status["baseline"]["metrics"], status["best"]["metrics"]))
        rows.append(
            [
                name,
                f"{expected['seconds']:.0f} s",
                f"{seconds:.0f} s",
                len(refreshes),
                f"{status['mined_share']:.2f}",
                *(f"{score:.3f}" for score in scores),
            ]
        )
    print_table("Default runs", ["", "Estimate", "Run", "Refreshes", "Mined share", "BM25", "Start", "Best"], rows)


def partial(data: Path, scratch: Path) -> None:
    """The reference is a brute-force search in float32 with the same checkpoint."""
    run, folder = scratch / "partial", generated(scratch / "few-queries", data, 200_000, 30)
    settings = {"train.steps": 40, "train.checkpoint_every": 10, "train.warm_start_steps": 10, "train.lr": 2e-5}
    status = api.run(run, data=folder, model=TINY, settings=settings | {"mining.lag": 1, "mining.partial": 0.05})
    (corpus, queries, _), rows = read_beir(folder), []
    for name, refresh in (("full", status["refreshes"][1]), ("the second partial one", status["refreshes"][3])):
        model, listed = (
            api.load(run / f"checkpoints/step-{refresh['source_step']}"),
            list(api.negatives(run, refresh["generation"])),
        )
        scores = model.encode([queries[row["query_id"]] for row in listed], "query") @ model.encode(corpus.values()).T
        scores[range(len(listed)), [int(row["query_id"]) for row in listed]] = -np.inf
        found = overlap(np.argsort(-scores)[:, :200], np.array([row["negative_ids"] for row in listed], int))
        rows.append(
            [name, f"{refresh['seconds']:.1f} s", f"{found:.2f}", f"{refresh['arithmetic']}, {refresh['overlap']:.2f}"]
        )
    print_table(
        "Partial refresh: 200,000 passages, 30 queries",
        ["Refresh", "Time", "Overlap with float32", "Start-up check"],
        rows,
    )


def readers(data: Path, scratch: Path) -> None:
    """A million distinct pairs in each format, read into a store."""
    words, size = " ".join(read_beir(data / "medquad")[0].values()).replace('"', "").split(), 1_000_000
    pairs = [
        (f"{row} {' '.join(words[row : row + 5])}", f"{row} {' '.join(words[row : row + 20])}") for row in range(size)
    ]

    def table(path: Path) -> None:
        with path.open("w") as file:
            csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(
                [("query", "positive"), *pairs]
            )

    def beir(path: Path) -> None:
        corpus, queries = (((str(row), pair[side]) for row, pair in enumerate(pairs)) for side in (1, 0))
        write_beir(path, corpus, queries, {"train": [(str(row), str(row), 1) for row in range(size)]})

    writers = {
        "pairs.csv": table,
        "pairs.tsv": table,
        "pairs.parquet": lambda path: pyarrow.parquet.write_table(
            pyarrow.table(list(zip(*pairs, strict=True)), ["query", "positive"]), path
        ),
        "flagembedding.jsonl": lambda path: path.write_text(
            "".join(json.dumps({"query": q, "pos": [p]}) + "\n" for q, p in pairs)
        ),
        "dpr.json": lambda path: path.write_text(
            json.dumps([{"question": q, "positive_ctxs": [{"text": p}]} for q, p in pairs])
        ),
        "beir": beir,
    }
    seconds = []
    for name, write in writers.items():
        write(scratch / name)
        seconds.append(
            f"{timed(lambda: open_dataset(DataSettings(path=str(scratch / name)), Purpose('train')), 1)[0]:.0f} s"
        )
    print_table("Reading a million pairs", list(writers), [seconds])


def prepare(data: Path, scratch: Path) -> None:
    rows, tokenizer = [], transformers.AutoTokenizer.from_pretrained(TINY).backend_tokenizer
    for name, folder in (
        ("MedQuAD", data / "medquad"),
        ("200,000 short", generated(scratch / "short", data, 200_000, 2000)),
    ):
        corpus, queries, _ = read_beir(folder)
        texts = [*corpus.values(), *queries.values()]
        alone, _ = timed(
            lambda: [len(tokenizer.encode_batch_fast(texts[i : i + 8192])) for i in range(0, len(texts), 8192)], 1
        )
        with Service(Run(scratch / name), "trainer").running() as service:
            parts = Parts(service, settings_from({"data.path": str(folder), "model.name": TINY}))
            parts.model()
            ours, _ = timed(lambda: parts.tokens(256), 1)
        rows.append([name, f"{alone:.1f} s", f"{ours:.1f} s", f"{ours / alone:.2f}×"])
    print_table("Prepare, BM25 apart", ["Data", "Tokenizer alone", "Read, check, tokenise, publish", "Ratio"], rows)


def overhead(data: Path, scratch: Path) -> None:
    """All the time between steps that is not a wait for negatives, plus the CPU time of the thread that writes."""
    rows = []
    for model, steps in ((TINY, 400), (MINILM, 100)):
        run = scratch / f"overhead-{steps}"
        api.run(run, data=data / "nfcorpus", model=model, settings={"model.passage_tokens": 64, "train.steps": steps})
        log, events = read_jsonl(run / "logs/steps.jsonl")[1:], read_jsonl(run / "logs/trainer.jsonl")
        working, waiting = sum(step["seconds"] for step in log[1:]), sum(event.get("seconds", 0) for event in events)
        between, writing = (
            log[-1]["time"] - log[0]["time"] - working - waiting,
            sum(event.get("cpu_seconds", 0) for event in events),
        )
        rows.append(
            [
                model,
                f"{working / steps * 1000:.0f} ms",
                steps // 10,
                f"{between / working:.1%}",
                f"{writing / working:.1%}",
            ]
        )
    print_table(
        "Trainer time lost", ["Model", "Step", "Steps a checkpoint", "Copying and adopting", "Background writing"], rows
    )
    seconds = [
        timed(lambda: subprocess.run([*ANCE, *words], capture_output=True, check=True), 5)[0]
        for words in (["--help"], ["status", run])
    ]
    print_table("Start-up", ["ance --help", "ance status"], [[f"{value:.2f} s" for value in seconds]])


def extras(data: Path, scratch: Path) -> None:
    """What the Mann-Whitney loss and published weights add to a step, each timed alone against that step."""
    rows = []
    for name, size, num_negatives, tokens in ((MINILM, 128, 31, 64), (TINY, 32, 1, 64)):
        run = Run(scratch / str(size))
        options = {"train.batch_size": size, "train.negatives": num_negatives, "model.passage_tokens": tokens}
        api.prepare(run.root, data=data / "medquad", model=name, settings=options | {"train.group": 1})
        prepared, settings, ranks = Prepared.open(run), run.settings(), Ranks(default_device())
        learner, drawer = (
            Learner(load_encoder(prepared.model, ranks.device), prepared.tokens, settings, ranks),
            Sampler(prepared, settings),
        )
        plain = Generation.load(prepared.bm25)
        weighted = replace(
            plain, arrays={"weights": np.random.default_rng(0).random(plain.weights.shape).astype(np.float16)}
        )
        examples = drawer.draw(plain, 0)
        step, _ = timed(
            lambda: learner.learn(examples, 0).tolist(), 1 if size > 32 and ranks.device.type == "cpu" else 5
        )
        scores = torch.randn(size, size * (1 + num_negatives), device=ranks.device, requires_grad=True)
        batch = scores, torch.arange(size, device=ranks.device), torch.ones_like(scores)
        loss, _ = timed(lambda: torch.autograd.grad(mann_whitney(*batch), scores)[0].sum().item(), 5)
        drawing = [timed(lambda: drawer.draw(generation, 0), 50)[0] for generation in (plain, weighted)]
        rows.append(
            [
                Path(name).name,
                f"{size} × {num_negatives}",
                f"{step * 1000:,.0f} ms",
                f"{loss / step:.1%}",
                f"{(drawing[1] - drawing[0]) / step:.2%}",
            ]
        )
    print_table("Added to a step", ["Model", "Queries × negatives", "Step", "MW loss", "Weights"], rows)


def late(data: Path, scratch: Path) -> None:
    """Late interaction beside one vector a text, with each service alone on all the cores in its turn."""
    rows = []
    for scoring in ("single", "late"):
        run, lengths = scratch / scoring, flags(model__passage_tokens=128, model__scoring=scoring, mining__lag=0)
        options = [*lengths, *flags(train__steps=40, train__checkpoint_every=20, train__warm_start_steps=20)]
        _, memory = peak_memory(
            ["trainer", run, "--data", data / "scifact", "--model", TINY, *options], ["inferencer", run]
        )
        step = np.median([event["seconds"] for event in read_jsonl(run / "logs/steps.jsonl")[21:]])
        rows.append(
            [
                scoring,
                f"{step * 1000:.0f} ms",
                f"{api.status(run)['refreshes'][1]['seconds']:.1f} s",
                f"{memory:,.0f} MB",
            ]
        )
    print_table("SciFact, the tiny model", ["Scoring", "Step", "Refresh", "Inferencer's memory"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (prepare, readers, overhead, extras, late, partial, growth, bm25, dry_run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    print(hardware())
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
