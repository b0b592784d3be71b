"""What every backbone offers, and the one that fits any architecture."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...storage.ragged import Ragged
from .attention import steady_attention
from .batch import TokenBatch
from .kernels import Kernels


class Backbone:
    """Runs a transformer through its own forward pass, a padded block at a time. Faster ones are checked against it."""

    unpadded = False

    def __init__(self, transformer: Any, kernels: Kernels, dropout: float = 0.0, recompute: bool = False) -> None:
        self._transformer, self._kernels, self._dropout, self._recompute = transformer, kernels, dropout, recompute

    @classmethod
    def fits(cls, transformer: Any) -> bool:
        return True

    def batch(self, tokens: Ragged, visible: np.ndarray) -> tuple[TokenBatch, np.ndarray]:
        """The texts sorted by length, and that order. Attention sees only the first `visible` tokens of each."""
        order, model = np.argsort(-tokens.lengths, kind="stable"), self._transformer
        pad_id = model.config.pad_token_id or 0
        return TokenBatch.of(tokens.take(order), model.device, pad_id, self.unpadded, visible[order]), order

    def __call__(self, batch: TokenBatch, only: Tensor | None) -> Tensor:
        """The last hidden state [tokens, width], or just its rows `only`."""
        states, dtype = [], self._kernels.dtype
        with torch.autocast(batch.ids.device.type, dtype, enabled=dtype != torch.float32), steady_attention():
            for block, ids in batch.split(batch.ids):
                mask = torch.ones_like(ids) if block.mask is None else block.mask.long()
                states.append(self._transformer(input_ids=ids, attention_mask=mask).last_hidden_state.flatten(0, 1))
        hidden = torch.cat(states)
        return hidden if only is None else hidden[only]
