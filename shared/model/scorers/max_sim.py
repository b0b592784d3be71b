"""Several vectors a text, [texts, places, width], scored by MaxSim: the sum of each query vector's best match.

A query's spare places hold zeros and a passage's repeat its first vector, so neither changes a score and nothing needs
a mask.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .single import Scorer


class MaxSim(Scorer):
    has_one_vector = False

    def arrange(
        self, vectors: Tensor, counts: np.ndarray, is_query: np.ndarray, num_places: int, for_scoring: bool
    ) -> Tensor:
        vectors = super().arrange(vectors, counts, is_query, num_places, True)
        places, starts = np.arange(num_places), np.cumsum(counts) - counts
        spare = np.where(is_query, len(vectors), starts)[:, None]
        rows = np.where(places < counts[:, None], starts[:, None] + places, spare)
        with_zeros = nn.functional.pad(vectors, (0, 0, 0, 1))
        return nn.functional.embedding(torch.from_numpy(rows).to(vectors.device), with_zeros)

    def scores(self, queries: Tensor, passages: Tensor) -> Tensor:
        return max_sim(queries, passages)

    def paired_scores(self, queries: Tensor, passages: Tensor) -> Tensor:
        return (queries @ passages.mT).amax(2).sum(1)

    def summary(self, vectors: Tensor) -> Tensor:
        return super().summary(vectors.mean(1))

    def as_queries(self, passages: Tensor) -> Tensor:
        return passages[:, : self.num_places("query")]


def max_sim(queries: Tensor, passages: Tensor) -> Tensor:
    owners, places = queries.detach().any(2).nonzero().T
    best = _BestMatches.apply(queries[owners, places], passages)
    return (owners == torch.arange(len(queries), device=owners.device)[:, None]).to(queries.dtype) @ best  # type: ignore


def counts_of(passages: Tensor) -> Tensor:
    """How many of each passage's places are not spare."""
    places = torch.arange(1, passages.shape[1] + 1, device=passages.device)
    return torch.cat([((part != part[:, :1]).any(2) * places).amax(1).clamp(min=1) for part in passages.split(1024)])


class _BestMatches(torch.autograd.Function):
    """tokens [T, width], passages [P, places, width] -> [T, P]. Only the winning places are kept for the backward pass,
    which therefore never touches the other similarities.
    """

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, passages: Tensor) -> Tensor:
        size = max(1, (1 << (26 if tokens.is_cuda else 19)) // (len(tokens) * passages.shape[1]))
        best, places = (
            torch.cat(parts).T
            for parts in zip(*((part @ tokens.T).max(1) for part in passages.split(size)), strict=True)
        )
        ctx.save_for_backward(
            tokens, passages, places + passages.shape[1] * torch.arange(len(passages), device=places.device)
        )
        return best

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        tokens, passages, rows = ctx.saved_tensors
        table = passages.flatten(0, 1).detach().requires_grad_()
        with torch.enable_grad():
            pulled = torch.nn.functional.embedding_bag(
                rows, table, mode="sum", per_sample_weights=gradients[0].contiguous()
            )
        return pulled.detach(), torch.autograd.grad(pulled, table, tokens)[0].view_as(passages)
