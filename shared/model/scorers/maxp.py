"""MaxP: a long document is several blocks, each pooled as a text of its own, and the best block counts."""

import numpy as np
import torch
from torch import Tensor

from ...storage.ragged import Ragged, spans
from ..backbones.interface import Backbone
from ..recipe import Role
from .max_sim import MaxSim, counts_of
from .single import FlatIndex, Index


class MaxP(MaxSim):
    def tokenize(self, texts: list[str], role: Role) -> tuple[Ragged, int]:
        """Blocks end to end, each with its own special tokens and prompt. All but the last are full."""
        if role == "query":
            return super().tokenize(texts, role)
        opening, closing = self.tokenizer.frame(role, self.recipe.max_tokens(role))
        room = self.recipe.max_tokens(role) - opening - closing
        tokens, num_cut = self.tokenizer.ids(texts, role, opening + self.recipe.blocks * room + closing)

        def in_blocks(ids: list[int]) -> list[int]:
            end = len(ids) - closing
            starts = range(opening, max(end, opening + 1), room)
            return [token for at in starts for token in (*ids[:opening], *ids[at : min(end, at + room)], *ids[end:])]

        return Ragged.from_lists([in_blocks(tokens.row(row).tolist()) for row in range(len(tokens))]), num_cut

    def num_places(self, role: Role) -> int:
        return 1 if role == "query" else self.recipe.blocks

    def counts(self, tokens: Ragged, is_query: np.ndarray) -> np.ndarray:
        return np.where(is_query, 1, -(-tokens.lengths // self.recipe.max_tokens("passage")))

    def states(self, backbone: Backbone, tokens: Ragged, is_query: np.ndarray) -> tuple[Tensor, np.ndarray]:
        counts = self.counts(tokens, is_query)
        within = spans(np.zeros_like(counts), counts) * self.recipe.max_tokens("passage")
        blocks = Ragged(tokens.values, np.append(tokens.offsets[:-1].repeat(counts) + within, tokens.offsets[-1]))
        return super().states(backbone, blocks, is_query.repeat(counts))[0], counts

    def index(self, passages: Tensor, flat: FlatIndex, by_candidates: bool = False) -> Index:
        return BestBlockIndex(passages, flat)


class BestBlockIndex:
    """The k best passages are certain to be among the owners of the k * blocks best blocks."""

    def __init__(self, passages: Tensor, flat: FlatIndex) -> None:
        is_real = torch.arange(passages.shape[1], device=passages.device) < counts_of(passages)[:, None]
        self._owners, self._num_blocks = is_real.nonzero()[:, 0].cpu().numpy(), passages.shape[1]
        self._index = flat(passages[is_real])

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        scores, blocks = self._index.search(queries[:, 0].contiguous(), min(len(self._owners), k * self._num_blocks))
        owners = self._owners[blocks]
        order = np.argsort(owners, axis=1, kind="stable")
        is_repeat = np.empty(owners.shape, bool)
        np.put_along_axis(is_repeat, order, np.diff(np.take_along_axis(owners, order, 1), prepend=-1) == 0, 1)
        firsts = np.argsort(is_repeat, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(scores, firsts, 1), np.take_along_axis(owners, firsts, 1)
