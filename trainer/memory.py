"""How many tokens' activations a rank can hold at once."""

import logging
import os
from collections.abc import Callable

import torch

from ..shared.errors import UserError
from ..shared.model.encoder import Encoder
from ..shared.service.lending import SHARING_VARIABLE

_USABLE = 0.85  # of a card: the rest is for CUDA itself, and for the weights of the inferencer's guest

logger = logging.getLogger(__name__)


def estimated_budget(encoder: Encoder, recompute: bool, num_ranks: int) -> int:
    """From the device's size, not from what is free at the moment, so that every start of a run chooses alike."""
    config = encoder.transformer.config
    if encoder.device.type == "cuda":
        may_share = os.environ.get(SHARING_VARIABLE, str(int(num_ranks == 1))) == "1"
        memory = int(torch.cuda.get_device_properties(encoder.device).total_memory * (0.5 if may_share else _USABLE))
    else:
        memory = min(4 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)
    attention = 8 * config.num_attention_heads * encoder.recipe.max_tokens("passage")
    per_token = (64 * config.hidden_size + attention) * (2 if recompute else config.num_hidden_layers)
    return max(1024, (memory - 16 * sum(parameter.numel() for parameter in encoder.parameters())) // per_token)


def proven_budget(encoder: Encoder, budget: int, backpropagate: Callable[[int], None]) -> int:
    """The first, halving, under which `backpropagate` runs with room held for the optimiser's state and a margin."""
    size = sum(parameter.nbytes for parameter in encoder.parameters() if parameter.requires_grad)
    while True:
        try:
            held = torch.empty(3 * size, dtype=torch.uint8, device=encoder.device)
            backpropagate(budget + budget // 10)
            return budget
        except torch.OutOfMemoryError:
            budget = halved(encoder, budget)
        finally:
            held = None  # noqa: F841


def halved(encoder: Encoder, budget: int) -> int:
    if budget <= encoder.recipe.max_tokens("passage"):
        raise UserError("One text does not fit the GPU. Set train.activation_checkpointing=true.") from None
    logger.warning("Out of memory: going on with %d tokens at a time.", budget // 2)
    return budget // 2
