"""Every loss takes scores [B, P] already divided by the temperature, each query's positive place [B], and a weight for
each score as a negative [B, P], where 0 masks. A positive's own weight is 0.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def infonce(scores: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
    return functional.cross_entropy(scores + weights.log().scatter(1, positives[:, None], 0.0), positives)


def pairwise(scores: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
    """The paper's loss: a softmax over the positive and one negative at a time."""
    losses = functional.softplus(scores - scores.gather(1, positives[:, None]))
    return (weights * losses).sum() / torch.count_nonzero(weights).clamp(min=1)


LOSSES: dict[str, Loss] = {"infonce": infonce, "pairwise": pairwise}
