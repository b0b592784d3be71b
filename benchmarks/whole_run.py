"""The time of a whole default run on wikilinks with random weights, beside one round of sentence-transformers' mining
and training on as many passages. It needs no network, and says nothing of quality.
"""

import argparse
import tempfile
from pathlib import Path

from common import hardware, print_table, read_beir
from racers import Track
from speed import SHAPES, random_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("tokenizer", help="the folder of any model with BERT's uncased vocabulary")
    parser.add_argument("--set", default="wikilinks")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options, rows = parser.parse_args(), []
    print(hardware())
    steps = -(-2 * len(read_beir(options.data / options.set)[2]["train"]) // 64)  # two passes
    with tempfile.TemporaryDirectory() as scratch:
        track = Track(options.data.resolve(), Path(scratch))
        for shape in options.shapes:
            job = {"data": options.set, "model": random_model(Path(scratch, shape), shape, options.tokenizer)}
            ours = track.ours(None, **job, settings={})["seconds"]
            recipe = {"tokens": 256, "ranks": 10, "steps": steps, "lr": 2e-5, "words": 5, "scale": 10, "seed": 0}
            theirs = track.theirs(None, **job, **recipe, rounds=1)[0]["seconds"]
            rows.append([shape, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}×"])
    print_table(f"A whole run on {options.set}: seconds", ["Shape", "ance", "sentence-transformers", "Ratio"], rows)


if __name__ == "__main__":
    main()
