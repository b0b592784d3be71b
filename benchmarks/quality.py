"""Studies of what the trained model is worth. Those named `...-dev` choose settings; only the others see test."""

import argparse
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from common import CROSS, MINILM, TINY, hardware, print_table, spread
from trials import SETS, TOKENS, Lab, Trial, run_trials

TEACHER = {"denoise.teacher": "minilm"}
MIX = {"train.loss": "infonce+mw"}
FOUR = {"train.negatives": 4}
# Held fixed, so that the figures of a feature do not move with the defaults.
DRAWN = {"train.group": 1, "train.blend": False, "train.mask_copies": False}
FIXED = DRAWN | {"train.temperature": 0.05, "train.embedding_lr_factor": 1}
AUTOMATIC = {"checkpoints": None}
ONCE = {"checkpoints": 2}  # the one half-way is mined
NOISY = ("nfcorpus/hidden", "medquad/planted")


@dataclass(frozen=True)
class Study:
    arms: dict[str, dict]  # a name -> its settings; the name "oracle" masks the hidden positives
    data: tuple[str, ...] = tuple(SETS)
    columns: tuple[str, ...] = ("nDCG@10",)
    num_seeds: int = 3
    extras: tuple[str, ...] = ()
    base: dict = field(default_factory=FIXED.copy)


def each(key: str, *values: object, base: dict | None = None) -> dict[str, dict]:
    return {
        ", ".join(f"{k.split('.')[1]} {v}" for k, v in own.items()): own
        for own in ((base or {}) | {key: value} for value in values)
    }


def denoising(base: dict, teacher: dict) -> dict[str, dict]:
    return {"plain": base, "oracle": base, "denoised": base | teacher}


def on_six_sets(arms: dict[str, dict]) -> Study:
    return Study(arms, tuple(TOKENS), ("dev nDCG@10", "seconds"), 1, ("dev only",), AUTOMATIC)


STUDIES = {
    "batches-dev": on_six_sets(
        {
            "BM25's, drawn": DRAWN | {"mining.source": "bm25"},
            "BM25's groups, blended": {"mining.source": "bm25", "train.group": 8},
            "defaults": {},
        }
    ),
    "defaults-dev": on_six_sets(
        {"defaults": {}}
        | each("train.group", 2, 32)
        | each("train.batch_size", 32, 128)
        | each("train.temperature", 0.05)
        | each("train.embedding_lr_factor", 1)
        | each("train.lr", 3e-4, 1e-3)
    ),
    "refreshing": Study(
        {
            "BM25's groups": {"mining.source": "bm25", "train.group": 8},
            "mined once": {"halves": True},
            "refreshed": {},
        },
        ("tldr", "wordnet", "wikilinks"),
        ("dev nDCG@10", "seconds"),
        1,
        ("dev only",),
        AUTOMATIC | {"train.blend": False, "model.passage_tokens": None},
    ),
    "grouped-losses": Study(
        {
            f"{model}, {name}": {"model.name": model, "train.steps": steps} | loss
            for model, steps in (("tiny", 150), ("minilm", 40))
            for name, loss in (("InfoNCE", {}), ("InfoNCE + 10 MW", MIX))
        },
        ("squad", "tldr"),
        ("dev nDCG@10", "dev AUC"),
        1,
        ("dev only",),
        AUTOMATIC
        | {
            "train.blend": False,
            "mining.source": "bm25",
            "train.group": 8,
            "train.checkpoint_every": 150,
            "model.passage_tokens": None,
            "train.max_tokens": 128,
        },
    ),
    "copies": Study(
        each("train.mask_copies", False, True), ("medquad/planted", "medquad/unplanted"), num_seeds=1, base=AUTOMATIC
    ),
    "losses-dev": Study(
        {"defaults": {}}
        | each("train.temperature", 0.05, 0.1, base={"train.loss": "mw"})
        | each("train.mw_weight", 10, 50, base=MIX)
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
    "losses": Study(
        {
            "InfoNCE": {},
            "MW": {"train.loss": "mw"},
            "InfoNCE + 10 MW": MIX,
            "InfoNCE + 2 MW": MIX | {"train.mw_weight": 2},
        },
        columns=(
            "dev nDCG@10",
            "dev AUC",
            "nDCG@10",
            "AUC",
            "F1",
            *(f"{name} {metric}" for metric in ("nDCG@10", "AUC", "F1") for name in SETS),
        ),
        extras=("zero-shot",),
    ),
    "thresholds": Study({"InfoNCE": {}, "MW": {"train.loss": "mw"}, "InfoNCE + 10 MW": MIX}, ("nfcorpus",), ("F1",)),
    "denoising": Study(
        denoising(FOUR, TEACHER), NOISY, ("dev nDCG@10", "nDCG@10", "drawn", "pool", "suspects"), extras=("suspects",)
    ),
    "denoising-clean": Study({"plain": FOUR, "denoised": FOUR | TEACHER}, ("nfcorpus", "medquad/unplanted")),
    "denoising-harder": Study(
        denoising({"train.negatives": 16, "train.lr": 1e-3}, TEACHER), NOISY[:1], ("dev nDCG@10", "nDCG@10")
    ),
    "cross-encoder": Study(
        denoising(FOUR | {"mining.depth": 20, "train.steps": 150}, {"denoise.teacher": "cross"}),
        ("medquad/few",),
        ("nDCG@10", "pool", "suspects"),
        extras=("suspects",),
    ),
    "late": Study({"single": {}, "late": {"model.scoring": "late", "train.temperature": 0.1}}, ("scifact", "nfcorpus")),
    "maxp": Study(each("model.scoring", "single", "maxp"), ("medquad/joined",)),
    "negatives": Study(
        {
            "random": {"mining.source": "random"},
            "BM25": {"mining.source": "bm25"},
            "mined once": ONCE,
            "ANCE, uniform": {"train.draw": "uniform"},
            "ANCE": {},
        },
        base=DRAWN,
    ),
    "interval": Study(
        {f"{400 // count} steps": {"checkpoints": count, "mining.queries": "next"} for count in (40, 10)}
        | {"80 steps": {}, "200 steps": ONCE},
        ("medquad",),
        base=DRAWN,
    ),
    "precision": Study(each("mining.precision", "auto", "exact"), ("scifact",)),
}


def left_out(scores: dict[str, list[float]]) -> list[list[str]]:
    """For each set: the arm that the other sets would choose, and how far it falls behind the set's own best."""
    table = np.array(list(scores.values()))
    chosen = (table.sum(1, keepdims=True) - table).argmax(0)
    losses = table[chosen, range(table.shape[1])] - table.max(0)
    return [["Chosen", *(list(scores)[arm] for arm in chosen)], ["Loss", *(f"{loss:.3f}" for loss in losses)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument(
        "--results", type=Path, default=Path("runs/quality.jsonl"), help="finished trials, kept between calls"
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--sets", nargs="+", help="only these, of each study's")
    options = parser.parse_args()
    for name, study in STUDIES.items() if options.sets else ():
        STUDIES[name] = replace(study, data=tuple(data for data in study.data if data in options.sets))

    def trials(name: str, arm: str, data: str) -> list[Trial]:
        study = STUDIES[name]
        extras = study.extras + ("oracle",) * (arm == "oracle")
        return [
            Trial(data, study.base | study.arms[arm], seed, "dev" if name.endswith("-dev") else "test", extras)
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
        lab = Lab(options.data, Path(scratch), {"tiny": TINY, "minilm": MINILM, "cross": CROSS})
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
        if study.base is AUTOMATIC and name.endswith("-dev"):
            found = {
                arm: [
                    np.mean([results[own.key][study.columns[0]] for own in trials(name, arm, data)])
                    for data in study.data
                ]
                for arm in study.arms
            }
            print_table(f"{name}: leaving one set out", ["", *study.data], left_out(found))


if __name__ == "__main__":
    main()
