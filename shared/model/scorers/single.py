"""One vector a text, [texts, width], scored by a dot product. The other scorers override what differs."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from torch import Tensor, nn

from ...storage.ragged import Ragged
from ..backbones.batch import to_device
from ..backbones.interface import Backbone
from ..recipe import Recipe, Role
from ..tokenizer import Tokenizer
from .pooling import pool, single_tokens


class Index(Protocol):
    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and places [queries, k], where k is at most the size of the index."""
        ...


FlatIndex = Callable[[Tensor], Index]  # exact inner-product search over [n, width]


class Scorer:
    has_one_vector = True
    can_search_candidates = False

    def __init__(self, recipe: Recipe, tokenizer: Tokenizer) -> None:
        self.recipe, self.tokenizer = recipe, tokenizer
        self._num_skipped = [tokenizer.prompt_length(role) for role in ("query", "passage")]

    def tokenize(self, texts: list[str], role: Role) -> tuple[Ragged, int]:
        """Token ids, and the number of texts that were cut."""
        return self.tokenizer.ids(texts, role, self.recipe.max_tokens(role))

    def num_places(self, role: Role) -> int:
        """The most vectors that any text can have."""
        return 1

    def counts(self, tokens: Ragged, is_query: np.ndarray) -> np.ndarray:
        """The most vectors that each of these texts has."""
        return np.ones(len(tokens), int)

    def relative_size(self) -> float:
        """The bytes of a passage's vectors, in single vectors of the usual width."""
        return self.num_places("passage")

    def states(self, backbone: Backbone, tokens: Ragged, is_query: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The hidden states that become vectors, end to end, and how many each text has."""
        batch, order = backbone.batch(tokens, tokens.lengths)
        skipped = np.where(is_query[order], *self._num_skipped)
        only = single_tokens(batch, self.recipe.pooling, skipped)
        hidden = backbone(batch, only)
        states = pool(hidden, batch, self.recipe.pooling, skipped) if only is None else hidden.float()
        return states[to_device(np.argsort(order), states.device)], np.ones(len(tokens), int)

    def arrange(
        self, vectors: Tensor, counts: np.ndarray, is_query: np.ndarray, num_places: int, for_scoring: bool
    ) -> Tensor:
        """Vectors `for_scoring` make the model's similarity a dot product."""
        return nn.functional.normalize(vectors) if for_scoring and self.recipe.similarity == "cosine" else vectors

    def scores(self, queries: Tensor, passages: Tensor) -> Tensor:
        """[queries, passages]"""
        return queries @ passages.T

    def paired_scores(self, queries: Tensor, passages: Tensor) -> Tensor:
        """The score of each query with the passage in the same place."""
        return (queries * passages).sum(1)

    def summary(self, vectors: Tensor) -> Tensor:
        """One unit vector a text, to compare passages with each other."""
        return nn.functional.normalize(vectors)

    def as_queries(self, passages: Tensor) -> Tensor:
        """For searching a passage's own neighbours."""
        return passages

    def index(self, passages: Tensor, flat: FlatIndex, by_candidates: bool = False) -> Index:
        return flat(passages)
