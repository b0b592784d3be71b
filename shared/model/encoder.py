"""The encoder: token ids in, vectors out. A backbone gives hidden states; a scorer and a head make them vectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..storage.ragged import Ragged, Strings
from .backbones.batch import to_device
from .backbones.choice import choose_backbone
from .backbones.interface import Backbone
from .backbones.kernels import Kernels
from .recipe import Recipe, Role
from .scorers import SCORERS
from .tokenizer import Tokenizer

_TRIAL = ["a few more words than the others have", "some words of text", "one"]


class Encoder(nn.Module):
    def __init__(self, transformer: Any, head: nn.Sequential, recipe: Recipe, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.transformer, self.head = transformer, head
        self.query_tower: Encoder | None = None  # with two towers, this one encodes only passages
        self.tokenizer = tokenizer
        self.recipe, self.scorer = recipe, SCORERS[recipe.scoring](recipe, tokenizer)
        self.eval()
        self._backbone = choose_backbone(transformer, tokenizer.ids(_TRIAL, "passage", recipe.max_tokens("passage"))[0])

    @property
    def device(self) -> torch.device:
        return self.transformer.device

    @property
    def towers(self) -> list["Encoder"]:
        return [self] if self.query_tower is None else [self, self.query_tower]

    def tower(self, role: Role) -> "Encoder":
        return self.towers[-1 if role == "query" else 0]

    @property
    def is_packed(self) -> bool:
        return self._backbone is not Backbone and self._backbone.fits(self.transformer)

    def backbone(self, kernels: Kernels, dropout: float = 0.0, recompute: bool = False) -> Backbone:
        """A way to run the present weights. It goes stale when they change."""
        return (self._backbone if self.is_packed else Backbone)(self.transformer, kernels, dropout, recompute)

    def cut_at(self, max_tokens: int | None) -> "Encoder":
        """From now on, read no more of a text than this."""
        for tower in self.towers:
            tower.recipe = tower.scorer.recipe = tower.recipe.cut_at(max_tokens)
        return self

    def tokenize(self, texts: Strings, role: Role, max_tokens: int | None = None) -> Ragged:
        batches = self.token_batches(texts, role, max_tokens)
        return Ragged.join([Ragged.from_lists([]), *(tokens for tokens, _ in batches)])

    def token_batches(self, texts: Strings, role: Role, max_tokens: int | None = None) -> Iterator[tuple[Ragged, int]]:
        """Tokens, and the number of texts that were cut, a few thousand texts at a time."""
        tower = self.tower(role)
        scorer = type(tower.scorer)(tower.recipe.cut_at(max_tokens), tower.tokenizer) if max_tokens else tower.scorer
        return (scorer.tokenize(batch, role) for batch in texts.batches())

    def embed(
        self, backbone: Backbone, tokens: Ragged, is_query: np.ndarray, num_places: int = 1, for_scoring: bool = True
    ) -> Tensor:
        """One batch through this tower, shaped as its scorer says."""
        states, counts = self.scorer.states(backbone, tokens, is_query)
        vectors = self.head(states)[:, : self.recipe.width]
        return self.scorer.arrange(vectors, counts, is_query, num_places, for_scoring)

    def forward(self, tokens: Ragged, is_query: np.ndarray, num_places: int, *how: Any) -> Tensor:
        """Queries and passages in any order, as one differentiable batch. `how` is what `backbone` takes."""
        if self.query_tower is None:
            return self.embed(self.backbone(*how), tokens, is_query, num_places)
        shares = [np.flatnonzero(~is_query), np.flatnonzero(is_query)]
        vectors = [
            tower.embed(tower.backbone(*how), tokens.take(share), is_query[share], num_places)
            for tower, share in zip(self.towers, shares, strict=True)
            if len(share)
        ]
        return torch.cat(vectors)[to_device(np.argsort(np.concatenate(shares)), self.device)]
