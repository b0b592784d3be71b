"""Searching passages that have several vectors. Both indexes return distinct passages with their exact scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..shared.encoder.kernels import exact_kernels
from ..shared.scoring import counts_of

_NUM_CHECKED = 16  # queries
_MIN_OVERLAP = 0.98
_MAX_SHARE = 0.25  # of the passages: a pair takes about four times as long to rescore as in brute force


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
    """MaxSim by brute force; or, given `index_of`, candidates from an index of each passage's mean vector, rescored
    exactly. It takes as many candidates as a few queries need to match brute force, if that is still the quicker way.
    """

    def __init__(self, passages: Tensor, index_of: Callable[[Tensor], Any] | None = None) -> None:
        self._passages, self._counts, self._means = passages, counts_of(passages), None
        if index_of:
            spare = (passages.shape[1] - self._counts)[:, None] * passages[:, 0]
            self._means = index_of(torch.nn.functional.normalize(passages.sum(1) - spare))

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        queries = queries[:, : int(queries.any(2).sum(1).max())]
        count = self.num_candidates(queries, k)
        parts = queries.split(max(1, (1 << 25) // len(self._passages)))
        found = [(self._rescored(part, count) if count else self._exact(part)).topk(k) for part in parts]
        return torch.cat([top.values for top in found]).cpu().numpy(), torch.cat(
            [top.indices for top in found]
        ).cpu().numpy()

    def num_candidates(self, queries: Tensor, k: int) -> int | None:
        most = int(len(self._passages) * _MAX_SHARE)
        if not self._means or most < k or len(queries) < 4 * _NUM_CHECKED:
            return None
        checked = queries[:: len(queries) // _NUM_CHECKED]
        candidates = torch.from_numpy(self._means.search(checked.sum(1), most)[1])
        is_wanted = torch.zeros(len(checked), len(self._passages)).scatter_(1, self._exact(checked).topk(k).indices, 1)
        is_enough = is_wanted.gather(1, candidates).mean(0).cumsum(0) >= _MIN_OVERLAP * k
        return max(k, int(is_enough.int().argmax()) + 1) if is_enough.any() else None

    def _exact(self, queries: Tensor) -> Tensor:
        """In tiles of passages of similar length."""
        is_real, scores = queries.any(2), queries.new_empty(len(self._passages), len(queries))
        tokens, (lengths, order) = queries[is_real], self._counts.sort(descending=True)
        similarities = exact_kernels(tokens.device).product(tokens, tokens.new_zeros(len(tokens)))
        lengths = lengths.tolist()
        size = max(1, (1 << (27 if tokens.is_cuda else 22)) // (len(tokens) * lengths[0]))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            scores[rows] = _summed(similarities(self._passages[rows, : lengths[start]]).amax(1), is_real)
        return scores.T

    def _rescored(self, queries: Tensor, count: int) -> Tensor:
        """Passage by passage, because queries are the smaller thing to gather."""
        assert self._means
        candidates = torch.from_numpy(self._means.search(queries.sum(1), count)[1])
        chosen = torch.zeros(len(self._passages), len(queries), dtype=torch.bool).scatter_(0, candidates.T, True)
        scores = torch.full(chosen.shape, -torch.inf)
        for row, (marks, length) in enumerate(zip(chosen, self._counts.tolist(), strict=True)):
            if len(askers := marks.nonzero()[:, 0]):
                scores[row, askers] = (queries[askers] @ self._passages[row, :length].T).amax(2).sum(1)
        return scores.T


def _is_real(passages: Tensor) -> Tensor:
    return torch.arange(passages.shape[1], device=passages.device) < counts_of(passages)[:, None]


def _summed(best: Tensor, is_real: Tensor) -> Tensor:
    """[passages, real query tokens] -> [passages, queries]"""
    places = (is_real.flatten().cumsum(0) - 1).clamp(min=0).view_as(is_real)
    return (best[:, places] * is_real).sum(2)
