"""The automatic settings of a new run, chosen once from the data and the model. docs/training.md gives the reasons."""

import math
from typing import Any, NamedTuple

from ..errors import UserError
from .options import options_of, settings_from
from .schema import Settings

_MAX_TOKENS = 256
_MAX_INTERVAL = 5000  # steps
_QUERIES_TO_GROUP = 128  # two batches; fewer leave groups nothing to choose from
MINING_SPEED_UP = 4  # texts that a refresh gets through while training gets through one


class Sizes(NamedTuple):
    passages: int
    queries: int  # for training
    pairs: int


def resolve(settings: Settings, sizes: Sizes, model: dict[str, Any]) -> Settings:
    """Fill in what is still automatic. `model` is from `facts_of`."""
    max_tokens = max(_MAX_TOKENS, settings.model.passage_tokens or 0, settings.model.query_tokens or 0)
    settings = settings_from({"train.group": _group(settings, sizes)} | options_of(settings) | model["settings"])
    train, is_retriever = settings.train, model["is_retriever"]
    steps = train.steps or _steps(settings, sizes, is_retriever)
    interval = _interval(settings, sizes, steps, is_retriever)
    every = train.checkpoint_every or min(interval, _MAX_INTERVAL)
    lag, bound = settings.mining.lag or 0, settings.mining.max_staleness
    if settings.mining.is_reproducible and bound is not None and bound < (lag + 1) * every - 1:
        raise UserError(
            f"With mining.lag={lag}, negatives get {(lag + 1) * every - 1} steps stale. Leave out mining.max_staleness."
        )
    warm_start = min(interval, steps // 5) if not train.checkpoint_every and steps >= 10 else steps // 10
    automatic = {
        "train.max_tokens": max_tokens,
        "train.steps": steps,
        "train.batch_size": train.queries_a_step,
        "train.mask_copies": True,
        "train.blend": True,
        "train.checkpoint_every": every,
        "train.warm_start_steps": 0 if is_retriever else warm_start,
        "train.lr": _rate(model),
        "train.lr_warmup_steps": min(5000, steps // 10),
        "train.temperature": _temperature(settings, model),
        "mining.max_staleness": max(3, lag + 1) * (train.checkpoint_every or interval),
    }
    return settings_from(automatic | options_of(settings))


def _group(settings: Settings, sizes: Sizes) -> int:
    """Groups take the place of most draws, so whoever says how to draw gets none."""
    train, denoise = settings.train, settings.denoise
    drawing = {"negatives", "draw", "previous_share", "neighbour_share", "repeat_damping"}
    is_drawn = (
        train.model_dump(include=drawing, exclude_defaults=True) or denoise.verified_epochs or denoise.blend_epochs
    )
    is_possible = train.loss != "pairwise" and settings.mining.source == "ance" and sizes.queries >= _QUERIES_TO_GROUP
    return 8 if is_possible and not is_drawn else 1


def _steps(settings: Settings, sizes: Sizes, is_retriever: bool) -> int:
    """A query's further positives teach less and less, so a pass is the geometric mean of the queries and the pairs."""
    size, denoise = settings.train.queries_a_step, settings.denoise
    num_passes, least = (1, 30) if is_retriever else (2, 150)
    examples = num_passes * math.sqrt(sizes.queries * sizes.pairs)
    curriculum = (denoise.verified_epochs + denoise.blend_epochs) * sizes.queries
    return max(least, math.ceil((curriculum + examples) / size))


def _interval(settings: Settings, sizes: Sizes, steps: int, is_retriever: bool) -> int:
    """About twice as many steps as a refresh takes, in up to ten equal parts of the run.

    A plain encoder changes far more than a retriever does, so its negatives go stale sooner.
    """
    refresh = (sizes.passages + sizes.queries) // (MINING_SPEED_UP * settings.train.passages_a_step)
    least = 10 if settings.train.patience else 2 if is_retriever else 5  # patience needs scores to count
    count = max(least + (settings.mining.lag or 0), min(10, steps // max(20, 2 * refresh)))
    # A lag would mine a last sliver of the run; without one, the first part is the warm start and must not be long.
    return math.ceil(steps / count) if settings.mining.is_reproducible else max(1, steps // count)


def _rate(model: dict[str, Any]) -> float:
    """A power law through 5e-4 for two layers 128 wide and 2e-5 for BERT-base. A retriever's steps are fewer."""
    rate = 5e-4 * (model["width"] * model["num_layers"] / 256) ** -0.9
    return float(f"{rate * 1.5 if model['is_retriever'] else rate:.1g}")


def _temperature(settings: Settings, model: dict[str, Any]) -> float:
    if settings.model.similarity == "dot":
        return 1.0
    if settings.model.scoring == "late" or not model["is_retriever"]:
        return 0.1
    # A retriever keeps the scale that it has learnt: E5's cosines all lie above 0.7, and it was trained at 0.01.
    return max(0.01, round(0.05 * (1 - model["unrelated_cosine"]), 3))
