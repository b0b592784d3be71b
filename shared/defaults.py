"""The automatic settings of a new run, chosen once from the data and the model."""

import math
from typing import Any

from .options import options_of, settings_from
from .settings import Settings

MAX_AUTOMATIC_TOKENS = 256


def resolve(settings: Settings, num_queries: int, model: dict[str, Any]) -> Settings:
    """Fill in what is still automatic, from the number of training queries and the encoder's `facts`."""
    settings = settings_from(options_of(settings) | model["settings"])
    train = settings.train
    steps = train.steps or max(100, math.ceil(3 * num_queries / train.batch_size))
    every = train.checkpoint_every or max(1, min(5000, steps // max(10, (settings.mining.lag or 0) + 3)))
    automatic = {
        "train.steps": steps,
        "train.checkpoint_every": every,
        "train.warm_start_steps": steps // 10,
        "train.lr": _rate(model["width"], model["num_layers"]),
        "train.lr_warmup_steps": min(5000, steps // 10),
        "train.temperature": 0.1
        if settings.model.scoring == "late"
        else 0.05
        if settings.model.similarity == "cosine"
        else 1.0,
        "mining.max_staleness": 3 * every,
    }
    return settings_from(automatic | options_of(settings))


def _rate(width: int, num_layers: int) -> float:
    """A power law through 5e-4 for a two-layer, 128-wide model and the customary 2e-5 for BERT-base."""
    return float(f"{5e-4 * (width * num_layers / 256) ** -0.9:.1g}")
