"""From token vectors to one vector a text. Each mode is a choice of tokens and their weights."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...storage.ragged import spans
from ..backbones.batch import TokenBatch, to_device


def single_tokens(batch: TokenBatch, modes: tuple[str, ...], skipped: np.ndarray) -> Tensor | None:
    """The one token that pooling reads in each text, if it reads only one."""
    if modes not in (("cls",), ("lasttoken",)):
        return None
    return to_device(batch.starts + _span(modes[0], batch.lengths, skipped)[0], batch.ids.device)


def pool(hidden: Tensor, batch: TokenBatch, modes: tuple[str, ...], skipped: np.ndarray) -> Tensor:
    """hidden [tokens, width] -> [texts, modes * width]. `skipped` counts the prompt tokens to leave out."""
    pooled, hidden = [], hidden.float()
    for mode in modes:
        first, counts = _span(mode, batch.lengths, skipped)
        tokens, bags = spans(batch.starts + first, counts), np.cumsum(counts) - counts
        weights = (spans(first + 1, counts) if mode == "weightedmean" else np.ones(len(tokens))).astype(np.float32)
        totals = np.add.reduceat(weights, bags) ** (0.5 if mode == "mean_sqrt_len_tokens" else 1)
        tokens, bags, weights = (
            to_device(array, hidden.device) for array in (tokens, bags, weights / totals.repeat(counts))
        )
        how = {"mode": "max"} if mode == "max" else {"mode": "sum", "per_sample_weights": weights}
        pooled.append(functional.embedding_bag(tokens, hidden, bags, **how))  # type: ignore
    return torch.cat(pooled, 1)


def _span(mode: str, lengths: np.ndarray, skipped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = lengths - 1 if mode == "lasttoken" else np.minimum(skipped, lengths - 1)
    return first, np.ones_like(lengths) if mode == "cls" else lengths - first
