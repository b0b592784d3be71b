"""What a run's automatic settings need to know of its starting model."""

from typing import Any

import torch
from torch import nn

from ..storage.ragged import Strings
from .encoder import Encoder
from .encoding import Encoding
from .recipe import AS_SETTINGS

_UNRELATED = (
    "The ferry leaves the harbour twice a day in winter.",
    "Interest on the loan is added at the end of each month.",
    "Knead the dough until it is smooth, then let it rest.",
    "A compiler turns source code into machine instructions.",
    "The defender was sent off just before half-time.",
)


def facts_of(encoder: Encoder) -> dict[str, Any]:
    """Its size, its kind, and its settings as they turned out."""
    recipe, config = encoder.recipe, encoder.transformer.config
    settings = {f"model.{name}": getattr(recipe, name) for name in AS_SETTINGS} | {"model.towers": len(encoder.towers)}
    if len(recipe.pooling) == 1:
        settings["model.pooling"] = recipe.pooling[0]
    return {
        "width": config.hidden_size,
        "num_layers": config.num_hidden_layers,
        "settings": settings,
        "is_retriever": recipe.is_retriever,
        "unrelated_cosine": _unrelated_cosine(encoder) if recipe.is_retriever else None,
    }


def _unrelated_cosine(encoder: Encoder) -> float:
    vectors = nn.functional.normalize(Encoding(encoder)(Strings.of(_UNRELATED), "passage").flatten(1))
    return 1 - torch.pdist(vectors).square().mean().item() / 2
