"""Which backbone runs a transformer. A new one is a subclass of `Backbone` and an entry in `PACKED`."""

import logging
from typing import Any

import torch

from ...storage.ragged import Ragged, spans
from .batch import to_device
from .bert import BertBackbone
from .interface import Backbone
from .kernels import Kernels, exact_kernels, has_bf16

PACKED: list[type[Backbone]] = [BertBackbone]  # fastest first

logger = logging.getLogger(__name__)


def choose_backbone(transformer: Any, trial: Ragged) -> type[Backbone]:
    """Options such as relative positions would make a packed form silently wrong, so it has to prove itself."""
    for kind in PACKED:
        if kind.fits(transformer):
            if _matches(kind, transformer, trial):
                return kind
            logger.warning("The packed form does not fit this model, so it runs padded, which is slower.")
    return Backbone


@torch.no_grad()
def _matches(kind: type[Backbone], transformer: Any, trial: Ragged) -> bool:
    def states(backbone: Backbone) -> torch.Tensor:
        batch, _ = backbone.batch(trial, trial.lengths)
        return backbone(batch, to_device(spans(batch.starts, batch.lengths), device)).float()

    device = transformer.device
    expected, tolerances = states(Backbone(transformer, Kernels())), [(exact_kernels(device), 1e-4)]
    if device.type == "cuda" and has_bf16(device):
        tolerances.append((Kernels(torch.bfloat16), 0.1))
    try:
        return all(
            (states(kind(transformer, kernels)) - expected).norm() <= tolerance * expected.norm()
            for kernels, tolerance in tolerances
        )
    except (AttributeError, RuntimeError):
        return False
