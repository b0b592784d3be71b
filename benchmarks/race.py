"""Quality against wall-clock time: ance on its defaults, and sentence-transformers tuned for each set."""

import argparse
from pathlib import Path

import numpy as np
from common import TINY, hardware, print_table, spread
from racers import Track

# Tokens, for both sides; the peer's steps a round; and ance's steps: its own choice (None), and as many as fit a third
# of the peer's time and all of it.
SETS = {
    "medquad": (64, 400, (550, None, 2000)),
    "scifact": (128, 200, (None, 700)),
    "nfcorpus": (128, 200, (250, None)),
}
SEEDS = (0, 1, 2)
ROUNDS = 3
RATES = (5e-4, 1e-3, 2e-3)
SCALES = (20, 10)
RANGES = ([0, 10], [0, 50], [10, 100])


def tune(track: Track, data: str) -> dict:
    """On dev: the rate and the loss's scale in a first round, then the range in a second, where it matters most."""
    tokens, steps, _ = SETS[data]
    job = {"data": data, "model": TINY, "tokens": tokens, "steps": steps, "rounds": 1, "seed": 0, "split": "dev"}
    job |= {"scale": SCALES[0], "range": RANGES[1]}

    def best(key: str, values: tuple, **others: object) -> dict:
        return {key: max(values, key=lambda value: track.theirs(**job | others | {key: value})[0]["nDCG@10"])}

    job |= best("lr", RATES)
    job |= best("scale", SCALES)
    return job | best("range", RANGES, model=track.theirs(**job)[0]["model"], seed=1)


def theirs(track: Track, data: str) -> dict[str, list[dict]]:
    job = tune(track, data) | {"rounds": ROUNDS, "split": "test"}
    print(f"The peer on {data}: rate {job['lr']}, scale {job['scale']}, range {job['range']}")
    by_round = zip(*(track.theirs(**job | {"seed": seed}) for seed in SEEDS), strict=True)
    return {f"peer, round {number}": list(results) for number, results in enumerate(by_round, 1)}


def ours(track: Track, data: str) -> dict[str, list[dict]]:
    tokens, _, lengths = SETS[data]

    def run(steps: int | None, seed: int) -> dict:
        settings = {"model.passage_tokens": tokens, "seed": seed} | ({"train.steps": steps} if steps else {})
        return track.ours(data=data, model=TINY, split="test", settings=settings)

    return {f"ance, {steps or 'default'} steps": [run(steps, seed) for seed in SEEDS] for steps in lengths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("--kept", type=Path, default=Path("runs/race"), help="finished runs, kept between calls")
    options = parser.parse_args()
    track = Track(options.data.resolve(), options.kept.resolve())
    print(hardware())
    for data in SETS:
        rows = []
        for name, results in (theirs(track, data) | ours(track, data)).items():
            seconds, scores = ([result[key] for result in results] for key in ("seconds", "nDCG@10"))
            rows.append([name, f"{np.mean(seconds):.0f} ± {np.std(seconds, ddof=1):.0f}", spread(scores)])
        print_table(data, ["", "Seconds", "Test nDCG@10"], rows)


if __name__ == "__main__":
    main()
