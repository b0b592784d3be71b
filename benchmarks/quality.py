"""Studies of what the trained model is worth. Those named `...-dev` choose settings; only the others see test."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import MINILM, TINY, hardware, print_table
from trials import SETS, Lab, Trial, run_trials, spread

TEACHER = {"denoise.teacher": "minilm"}
MIX = {"train.loss": "infonce+mw"}
NOISY = ("nfcorpus/hidden", "medquad/planted")


@dataclass(frozen=True)
class Study:
    arms: dict[str, dict]  # a name -> its settings; the name "oracle" masks the hidden positives
    data: tuple[str, ...] = tuple(SETS)
    columns: tuple[str, ...] = ("nDCG@10",)
    num_seeds: int = 3
    extras: tuple[str, ...] = ()


def each(key: str, *values: object, base: dict | None = None) -> dict[str, dict]:
    return {
        ", ".join(f"{k.split('.')[1]} {v}" for k, v in own.items()): own
        for own in ((base or {}) | {key: value} for value in values)
    }


STUDIES = {
    "defaults-dev": Study(
        {"defaults": {}}
        | each("train.lr", 2.5e-4, 1e-3)
        | each("train.temperature", 0.03, 0.1)
        | each("train.negatives", 4)
        | each("train.dropout", 0.1)
        | each("train.draw", "simans"),
        num_seeds=1,
    ),
    "losses-dev": Study(
        {"defaults": {}}
        | each("train.mw_temperature", 0.05, 0.1, base={"train.loss": "mw"})
        | each("train.mw_weight", 10, 50, base=MIX)
        | each("train.mw_weight", 10, 50, base=MIX | {"train.mw_temperature": 0.15})
        | each("train.mw_temperature", 0.02, base=MIX)
        | each("train.lr", 1e-3, base=MIX)
        | each("train.batch_size", 128, base=MIX)
        | each("train.negatives", 8, base=MIX)
        | each("train.draw", "uniform", base=MIX | {"train.negatives": 8})
        | each("mining.depth", 500, base=MIX | {"train.negatives": 8, "train.draw": "uniform"}),
        columns=("nDCG@10", "AUC"),
        num_seeds=1,
    ),
    "late-dev": Study(
        each("train.temperature", 0.1, 0.3, 1, base={"model.scoring": "late"}), ("scifact", "nfcorpus"), num_seeds=1
    ),
    "strong-dev": Study(each("train.lr", 1e-9, 2e-5, 7e-5, base={"model.name": "minilm"}), num_seeds=1),
    "denoising-dev": Study(
        {"plain": {"train.negatives": 4}, "oracle": {"train.negatives": 4}}
        | each("denoise.likeness_centre", 0, 0.8, 0.9, base=TEACHER | {"train.negatives": 4})
        | each("denoise.min_centre", 0.35, 0.9, base=TEACHER | {"train.negatives": 4}),
        (*NOISY, "medquad/unplanted"),
        num_seeds=2,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument(
        "--results", type=Path, default=Path("runs/quality.jsonl"), help="finished trials, kept between calls"
    )
    parser.add_argument("--workers", type=int, default=2)
    for name, default in (("tiny", TINY), ("minilm", MINILM), ("cross", "cross-encoder/ms-marco-MiniLM-L6-v2")):
        parser.add_argument(f"--{name}", default=default, help="a name or a folder")
    options = parser.parse_args()

    def trials(name: str, arm: str, data: str) -> list[Trial]:
        study = STUDIES[name]
        extras = study.extras + ("oracle",) * (arm == "oracle")
        return [
            Trial(data, study.arms[arm], seed, "dev" if name.endswith("-dev") else "test", extras)
            for seed in range(study.num_seeds)
        ]

    print(hardware())
    options.results.parent.mkdir(parents=True, exist_ok=True)
    everything = [
        trial
        for name in options.studies
        for arm in STUDIES[name].arms
        for data in STUDIES[name].data
        for trial in trials(name, arm, data)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(options.data, Path(scratch), {name: getattr(options, name) for name in ("tiny", "minilm", "cross")})
        results = run_trials(lab, everything, options.results, options.workers)
    for name in options.studies:
        study = STUDIES[name]
        for column in study.columns:
            rows = [
                [
                    arm,
                    *(spread([results[trial.key][column] for trial in trials(name, arm, data)]) for data in study.data),
                ]
                for arm in study.arms
            ]
            print_table(f"{name}: {column}", ["", *study.data], rows)


if __name__ == "__main__":
    main()
