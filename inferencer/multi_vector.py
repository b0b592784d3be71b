"""Searching passages that have several vectors. Both indexes return distinct passages with their exact scores."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..shared.scoring import counts_of

_NUM_CHECKED = 16  # queries
_MIN_OVERLAP = 0.975


class BestBlockIndex:
    """MaxP. The k best passages are certain to be among the owners of the k * blocks best blocks."""

    def __init__(self, passages: Tensor, index_of: Callable[[Tensor], Any]) -> None:
        is_real = _is_real(passages)
        self._owners, self._num_blocks = is_real.nonzero()[:, 0].cpu().numpy(), passages.shape[1]
        self._index = index_of(passages[is_real])

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        scores, blocks = self._index.search(queries[:, 0].contiguous(), min(len(self._owners), k * self._num_blocks))
        owners = self._owners[blocks]
        order = np.argsort(owners, axis=1, kind="stable")
        is_repeat = np.empty(owners.shape, bool)
        np.put_along_axis(is_repeat, order, np.diff(np.take_along_axis(owners, order, 1), prepend=-1) == 0, 1)
        firsts = np.argsort(is_repeat, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(scores, firsts, 1), np.take_along_axis(owners, firsts, 1)


class LateIndex:
    """MaxSim, by brute force; or, given `faiss`, first with each token standing in for its k-means centroid and then
    exactly for the candidates that this finds. It takes as many as a few queries need to match brute force.
    """

    def __init__(self, passages: Tensor, faiss: Any = None) -> None:
        self._passages, self._counts, self._faiss = passages, counts_of(passages), faiss
        self.reach = 2  # candidates, in multiples of k

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        queries = queries[:, : int(queries.any(2).sum(1).max())]
        is_worth_it = self._faiss and len(queries) > 4 * _NUM_CHECKED and self._finds_enough(queries[:_NUM_CHECKED], k)
        size = max(1, (1 << 25) // len(self._passages))
        found = [
            (self._rescored(part, self.reach * k) if is_worth_it else self._exact(part)).topk(k)
            for part in queries.split(size)
        ]
        return torch.cat([top.values for top in found]).cpu().numpy(), torch.cat(
            [top.indices for top in found]
        ).cpu().numpy()

    def _finds_enough(self, queries: Tensor, k: int) -> bool:
        """Widen the reach until it does, or until brute force is no slower."""
        exact = functools.cache(lambda: self._exact(queries).topk(k).indices)
        while 3 * self.reach * k < len(self._passages):
            if self._candidates(queries, self.reach * k).gather(1, exact()).float().mean() >= _MIN_OVERLAP:
                return True
            self.reach += max(1, self.reach // 2)
        return False

    def _exact(self, queries: Tensor) -> Tensor:
        """In tiles of passages of similar length."""
        is_real, scores = queries.any(2), queries.new_empty(len(self._passages), len(queries))
        tokens, order, lengths = (
            queries[is_real],
            self._counts.argsort(descending=True),
            self._counts.sort(descending=True)[0].tolist(),
        )
        size = max(1, (1 << (27 if tokens.is_cuda else 21)) // (len(tokens) * lengths[0]))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            scores[rows] = _summed((self._passages[rows, : lengths[start]] @ tokens.T).amax(1), is_real)
        return scores.T

    def _candidates(self, queries: Tensor, count: int) -> Tensor:
        """[queries, passages], True for the best `count` by centroids."""
        centroids, codes, offsets = self._quantised
        chosen = torch.zeros(len(queries), len(self._passages), dtype=torch.bool)
        for part, marks in zip(queries.split(16), chosen.split(16), strict=True):
            is_real = part.any(2)
            best = torch.nn.functional.embedding_bag(codes, centroids @ part[is_real].T, offsets, mode="max")
            marks.scatter_(1, _summed(best, is_real).T.topk(count, sorted=False).indices, True)
        return chosen

    def _rescored(self, queries: Tensor, num_candidates: int) -> Tensor:
        chosen = self._candidates(queries, num_candidates)
        scores = torch.full(chosen.T.shape, -torch.inf)
        for row, (marks, count) in enumerate(zip(chosen.T.contiguous(), self._counts.tolist(), strict=True)):
            if len(
                askers := marks.nonzero()[:, 0]
            ):  # passage by passage, because queries are the smaller thing to gather
                scores[row, askers] = (queries[askers] @ self._passages[row, :count].T).amax(2).sum(1)
        return scores.T

    @functools.cached_property
    def _quantised(self) -> tuple[Tensor, Tensor, Tensor]:
        """The centroids, and each passage's distinct centroids as bags."""
        is_real = _is_real(self._passages)
        tokens = self._passages[is_real].numpy()
        size = max(1, min(len(tokens) // 16, 4 * int(len(tokens) ** 0.5)))
        means = self._faiss.Kmeans(
            tokens.shape[1], size, niter=4, spherical=True, min_points_per_centroid=1, max_points_per_centroid=16
        )
        means.train(tokens)
        pairs = (is_real.nonzero()[:, 0] * size + torch.from_numpy(means.assign(tokens)[1])).unique()
        return (
            torch.from_numpy(means.centroids),
            pairs % size,
            torch.searchsorted(pairs, size * torch.arange(len(self._passages))),
        )


def _is_real(passages: Tensor) -> Tensor:
    return torch.arange(passages.shape[1], device=passages.device) < counts_of(passages)[:, None]


def _summed(best: Tensor, is_real: Tensor) -> Tensor:
    """[passages, real query tokens] -> [passages, queries]"""
    places = (is_real.flatten().cumsum(0) - 1).clamp(min=0).view_as(is_real)
    return (best[:, places] * is_real).sum(2)
