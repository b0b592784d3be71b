"""Quality against wall-clock time: ance on its defaults, and sentence-transformers tuned for each set."""

import argparse
from pathlib import Path

import numpy as np
from common import MINILM, TINY, hardware, print_table, spread
from racers import Track

# Tokens, for both sides; the steps of the peer's in-batch run or of one round, with the tiny model; and the ranks that
# it draws negatives from.
SETS = {
    "medquad": (64, 400, 10),
    "scifact": (128, 150, 50),
    "nfcorpus": (128, 300, 50),
    "squad": (128, 200, 50),
    "tldr": (64, 800, 10),
    "wordnet": (64, 1300, 10),
}
ROUNDS = 3
# The peer's rate, that of its word embeddings as a multiple, and its loss's scale.
RECIPES = {
    "tiny": [(1e-3, 1, 10), (5e-4, 5, 10), (5e-4, 1, 20)],
    "minilm": [(1e-4, 5, 20)],  # ance's own, which beat 3e-5 and 2e-4 on dev
}
MODELS = {"tiny": TINY, "minilm": MINILM}


def theirs(track: Track, data: str, model: str, seeds: range) -> dict[str, list[dict]]:
    """The recipe that is best on dev with in-batch negatives alone, then that recipe in rounds of mining."""
    tokens, steps, ranks = SETS[data]
    base = {"data": data, "model": MODELS[model], "tokens": tokens, "ranks": ranks}
    base["steps"] = steps if model == "tiny" else steps // 2
    jobs = [base | dict(zip(("lr", "words", "scale"), recipe, strict=True)) for recipe in RECIPES[model]]
    job = max(jobs, key=lambda job: jobs[1:] and track.theirs("dev", **job, rounds=0, seed=0)[0]["nDCG@10"])
    print(f"The peer on {data}: rate {job['lr']}, word embeddings at {job['words']} times that, scale {job['scale']}")
    a_round = job if model == "tiny" else job | {"steps": steps // 4}  # so that three are longer than ance's run
    by_round = zip(*(track.theirs("test", **a_round, rounds=ROUNDS, seed=seed) for seed in seeds), strict=True)
    return {"peer, in-batch": [track.theirs("test", **job, rounds=0, seed=seed)[0] for seed in seeds]} | {
        f"peer, round {number}": list(results) for number, results in enumerate(by_round, 1)
    }


def ours(track: Track, data: str, model: str, seeds: range) -> dict[str, list[dict]]:
    settings = [{"model.passage_tokens": SETS[data][0], "seed": seed} for seed in seeds]
    return {"ance": [track.ours("test", data=data, model=MODELS[model], settings=own) for own in settings]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--model", choices=MODELS, default="tiny")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kept", type=Path, default=Path("runs/race"), help="finished runs, kept between calls")
    options = parser.parse_args()
    track = Track(options.data.resolve(), options.kept.resolve())
    print(hardware())
    for data in options.sets:
        rows, entry = [], (track, data, options.model, range(options.seeds))
        for name, results in (theirs(*entry) | ours(*entry)).items():
            seconds, scores = ([result[key] for result in results] for key in ("seconds", "nDCG@10"))
            rows.append([name, f"{np.mean(seconds):.0f}", spread(scores)])
        print_table(data, ["", "Seconds", "Test nDCG@10"], rows)
        columns = ["AUC", "calibrated AUC", "level share", "F1"]
        print_table(f"{data}: ance's threshold", columns, [[spread([own[key] for own in results]) for key in columns]])


if __name__ == "__main__":
    main()
