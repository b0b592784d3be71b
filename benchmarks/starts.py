"""`ance run` with nothing but --data and --model: a plain encoder and two retrievers, on few pairs and on many."""

import argparse
import csv
import json
import random
import tempfile
import time
from pathlib import Path

from common import E5, MINILM, TINY, hardware, print_table, read_beir, write_beir

from ance import api

SIZES = (200, 10_000)
NUM_WORDS = 32  # of each passage, so that two cores can train the larger models


def write_data(source: Path, folder: Path) -> None:
    """Files of training pairs, and the test queries with the passages of their own topics."""
    corpus, queries, qrels = read_beir(source)
    corpus = {key: " ".join(text.split()[:NUM_WORDS]) for key, text in corpus.items()}
    judged = sorted({passage for _, passage, _ in qrels["test"]})
    write_beir(folder / "test", ((key, corpus[key]) for key in judged), queries.items(), {"test": qrels["test"]})
    for size in SIZES:
        pairs = [
            (queries[query], corpus[passage]) for query, passage, _ in random.Random(1).sample(qrels["train"], size)
        ]
        with (folder / f"{size}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("query", "positive"), *pairs])


def trial(folder: Path, model: str, size: int) -> dict:
    run, started = folder / f"{Path(model).name}-{size}", time.perf_counter()
    status = api.run(run, data=folder / f"{size}.csv", model=model)
    return {
        "seconds": time.perf_counter() - started,
        "steps": f"{status['best']['step']} of {status['steps']}",
        "dev": [status["baseline"]["metrics"]["nDCG@10"], status["best"]["metrics"]["nDCG@10"]],
        "test": [api.evaluate(folder / "test", scored)["nDCG@10"] for scored in (model, run)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("--results", type=Path, default=Path("runs/starts.json"), help="kept between calls")
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=SIZES)
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        write_data(options.data / "medquad", Path(scratch))
        for size in options.sizes:
            for model in (TINY, MINILM, E5):
                if (name := f"{Path(model).name}, {size:,} pairs") not in results:
                    results[name] = trial(Path(scratch), model, size)
                    options.results.write_text(json.dumps(results))
    rows = [
        [
            name,
            found["steps"],
            f"{found['seconds']:.0f}",
            *("{:.3f} → {:.3f}".format(*found[s]) for s in ("dev", "test")),
        ]
        for name, found in results.items()
    ]
    print_table("nDCG@10", ["", "Best step", "Seconds", "Dev", "Test"], rows)


if __name__ == "__main__":
    main()
