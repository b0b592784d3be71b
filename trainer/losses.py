"""A loss takes the vectors of a batch's queries and passages, and the batch.

Those that contrast are formulas of scores [B, P] divided by the temperature, each query's positive place [B], and a
weight for each score as a negative [B, P], where 0 masks. A positive's own weight is 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..shared.model.backbones.batch import to_device
from ..shared.model.scorers import Scorer
from ..shared.settings.schema import Settings
from .batches.batch import Batch

Loss = Callable[[Tensor, Tensor, Batch], Tensor]
Formula = Callable[[Tensor, Tensor, Tensor], Tensor]

_PAIRS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 24}


def loss_for(settings: Settings, scorer: Scorer) -> Loss:
    formula, temperature = formula_for(settings), settings.train.temperature or 1.0

    def loss(queries: Tensor, passages: Tensor, batch: Batch) -> Tensor:
        positives, weights = (to_device(array, queries.device) for array in (batch.positives, batch.weights))
        return formula(scorer.scores(queries, passages) / temperature, positives, weights)

    return loss


def infonce(scores: Tensor, positives: Tensor, weights: Tensor, max_share: float = 1.0) -> Tensor:
    """A negative's gradient is its softmax share, up to `max_share`; the positive's is the sum of theirs."""
    logits = scores + weights.log().scatter(1, positives[:, None], 0.0)
    loss = functional.cross_entropy(logits, positives)
    if max_share >= 1:
        return loss
    pushes = (logits.detach().softmax(1).clamp(max=max_share) * _gaps(scores, positives)).sum(1).mean()
    return loss.detach() + pushes - pushes.detach()


def pairwise(scores: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
    """The ANCE paper's loss: a softmax over the positive and one negative at a time."""
    return (weights * functional.softplus(_gaps(scores, positives))).sum() / torch.count_nonzero(weights).clamp(min=1)


def mann_whitney(scores: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
    """Every positive score against every negative score of the batch, other queries' included."""
    shares = weights.flatten() / (weights.sum().clamp(min=1e-12) * len(positives))
    loss: Any = _AllPairs.apply(scores.gather(1, positives[:, None]), scores.flatten(), shares)
    return loss


def formula_for(settings: Settings) -> Formula:
    train = settings.train
    contrast = partial(infonce, max_share=settings.denoise.max_share)

    def both(*scores: Tensor) -> Tensor:
        return contrast(*scores) + train.mw_weight * mann_whitney(*scores)  # type: ignore

    return {"infonce": contrast, "pairwise": pairwise, "mw": mann_whitney, "infonce+mw": both}[train.loss]


class _AllPairs(torch.autograd.Function):
    """The sum of share * softplus(negative - positive), a block at a time. The gradients are summed as it goes, so
    nothing the size of all the pairs is ever held.
    """

    @staticmethod
    def forward(ctx: Any, positives: Tensor, negatives: Tensor, shares: Tensor) -> Tensor:
        total, down, up = positives.new_zeros(()), torch.zeros_like(positives[:, 0]), []
        size = max(1, _PAIRS_AT_ONCE[positives.device.type] // len(positives))
        for block, share in zip(negatives.split(size), shares.split(size), strict=True):
            gaps = block - positives  # [B, block]
            total += functional.softplus(gaps).sum(0) @ share
            slopes = gaps.sigmoid_()
            down -= slopes @ share
            up.append(slopes.sum(0) * share)
        ctx.save_for_backward(down[:, None], torch.cat(up))
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return *(gradients[0] * saved for saved in ctx.saved_tensors), None


def _gaps(scores: Tensor, positives: Tensor) -> Tensor:
    return scores - scores.gather(1, positives[:, None])
