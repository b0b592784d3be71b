"""Inference with an encoder's present weights, in batches of similar length under a token budget."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..storage.ragged import Ragged, Strings
from .backbones.batch import by_token_budget, to_device
from .backbones.kernels import Kernels, exact_kernels
from .encoder import Encoder
from .recipe import Role

logger = logging.getLogger(__name__)


class Encoding:
    def __init__(self, encoder: Encoder, kernels: Kernels | None = None, token_budget: int | None = None) -> None:
        self.encoder = encoder
        width = encoder.transformer.config.hidden_size
        self.token_budget = token_budget or (65_536 if encoder.device.type == "cuda" else max(2048, 524_288 // width))
        self.on_progress: Callable[[int], None] = lambda num_texts: None
        with torch.no_grad():
            self.backbones = {
                tower: tower.backbone(kernels or exact_kernels(encoder.device)) for tower in encoder.towers
            }

    @torch.no_grad()
    def __call__(self, inputs: Ragged, role: Role, rows: np.ndarray | None = None, for_scoring: bool = True) -> Tensor:
        """Float32 vectors on the encoder's device, for `rows` of some texts or token ids, or for all."""
        if isinstance(inputs, Strings):
            inputs, rows = self.encoder.tokenize(inputs if rows is None else inputs.take(rows), role), None
        rows = np.arange(len(inputs)) if rows is None else rows
        while True:
            try:
                vectors = self._encode(inputs, role, rows, for_scoring)
                break
            except torch.OutOfMemoryError:
                if self.token_budget <= self.encoder.recipe.max_tokens(role):
                    raise UserError("The GPU is out of memory. Lower mining.shard_size, or free the GPU.") from None
                self.token_budget //= 2
                logger.warning("Out of memory: going on with batches of %d tokens.", self.token_budget)
        if not vectors.sum().isfinite():
            raise FloatingPointError("the model gives vectors that are not finite")
        return vectors

    @torch.no_grad()
    def calibrate(self, passages: Ragged, queries: Ragged) -> None:
        """Show these texts, as one batch, to kernels that set their scales by the first batch they see."""
        tokens = Ragged.join([passages, queries])
        for tower, backbone in self.backbones.items():
            tower.embed(backbone, tokens, np.arange(len(tokens)) >= len(passages))

    def _encode(self, tokens: Ragged, role: Role, rows: np.ndarray, for_scoring: bool) -> Tensor:
        encoder, vectors = self.encoder.tower(role), None
        for group in by_token_budget(tokens.lengths_of(rows), self.token_budget):
            is_query, num_places = np.full(len(group), role == "query"), self.encoder.scorer.num_places(role)
            part = encoder.embed(self.backbones[encoder], tokens.take(rows[group]), is_query, num_places, for_scoring)
            vectors = part.new_empty(len(rows), *part.shape[1:]) if vectors is None else vectors
            vectors[to_device(group, encoder.device)] = part
            self.on_progress(len(group))
        assert vectors is not None, "there is at least one text"
        return vectors
