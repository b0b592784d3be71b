"""The encoder: token ids in, vectors out, for training, mining, evaluation and export alike."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.ragged import Ragged, Strings, spans
from ..errors import UserError
from ..scoring import spread
from .batch import Batch, to_device
from .bodies import ANATOMIES, Body, PackedBody, PaddedBody
from .kernels import Kernels, exact_kernels, has_bf16
from .pooling import pool, single_tokens
from .recipe import Recipe, Role
from .tokenizer import Tokenizer

_AS_SETTINGS = (
    "scoring",
    "similarity",
    "lower_case",
    "query_tokens",
    "passage_tokens",
    "query_prompt",
    "passage_prompt",
)
_UNRELATED = (
    "The ferry leaves the harbour twice a day in winter.",
    "Interest on the loan is added at the end of each month.",
    "Knead the dough until it is smooth, then let it rest.",
    "A compiler turns source code into machine instructions.",
    "The defender was sent off just before half-time.",
)

logger = logging.getLogger(__name__)


class Encoder(nn.Module):
    def __init__(
        self, backbone: Any, head: nn.Sequential, recipe: Recipe, tokenizer: Tokenizer, files: dict[str, bytes]
    ) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head
        self.recipe, self.tokenizer = recipe, tokenizer
        self.query_tower: Encoder | None = None  # with two towers, this one encodes only passages
        self.files = files  # all that is saved beside the weights
        self.skipped: dict[Role, int] = {role: tokenizer.prompt_length(role) for role in ("query", "passage")}
        self._training_options: tuple[Kernels, float, bool] = (Kernels(), 0.0, False)
        self.eval()
        self.is_packed = backbone.config.model_type in ANATOMIES and self._packed_form_matches()

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    @property
    def towers(self) -> list["Encoder"]:
        return [self] if self.query_tower is None else [self, self.query_tower]

    def tower(self, role: Role) -> "Encoder":
        return self.towers[-1 if role == "query" else 0]

    def facts(self) -> dict[str, Any]:
        """What the automatic settings follow from, and the model's settings as they turned out."""
        settings = {f"model.{name}": getattr(self.recipe, name) for name in _AS_SETTINGS} | {
            "model.towers": len(self.towers)
        }
        if len(self.recipe.pooling) == 1:
            settings["model.pooling"] = self.recipe.pooling[0]
        config = self.backbone.config
        size = {"width": config.hidden_size, "num_layers": config.num_hidden_layers}
        return size | {
            "settings": settings,
            "is_retriever": self.recipe.is_retriever,
            "unrelated_cosine": self._unrelated_cosine(),
        }

    def body(self, kernels: Kernels, dropout: float = 0.0, recompute: bool = False) -> Body:
        """A way to run the present weights. It goes stale when they change."""
        if self.is_packed:
            return PackedBody(self.backbone, kernels, dropout, recompute)
        return PaddedBody(self.backbone, kernels)

    def embed(
        self, body: Body, tokens: Ragged, is_query: np.ndarray, num_places: int = 1, for_scoring: bool = True
    ) -> Tensor:
        """One batch, shaped as `scoring.py` says. Vectors `for_scoring` make the model's similarity a dot product."""
        recipe, counts = self.recipe, self.counts(tokens, is_query)
        if recipe.scoring == "late":
            is_kept = is_query[tokens.owners] | ~np.isin(tokens.values, self.tokenizer.skipped_ids)
            is_kept[tokens.offsets[:-1]] = True
            states, counts = self._token_states(body, tokens, is_query, is_kept), tokens.where(is_kept).lengths
        else:  # each block is pooled as a text of its own; without MaxP, a text is one block
            within = spans(np.zeros_like(counts), counts) * recipe.max_tokens("passage")
            blocks = Ragged(tokens.values, np.append(tokens.offsets[:-1].repeat(counts) + within, tokens.offsets[-1]))
            states = self._pooled_states(body, blocks, is_query.repeat(counts))
        vectors = self.head(states)
        if recipe.similarity == "cosine" and (for_scoring or recipe.scoring != "single"):
            vectors = nn.functional.normalize(vectors)
        return vectors if recipe.scoring == "single" else spread(vectors, counts, is_query, num_places)

    def counts(self, tokens: Ragged, is_query: np.ndarray) -> np.ndarray:
        """The most vectors that each of these texts has."""
        if self.recipe.scoring == "late":
            return tokens.lengths
        return np.where(
            is_query | (self.recipe.scoring == "single"), 1, -(-tokens.lengths // self.recipe.max_tokens("passage"))
        )

    def start_training(self, dtype: torch.dtype, dropout: float, recompute: bool) -> None:
        self._training_options = (Kernels(dtype), dropout, recompute)
        for tower in self.towers[1:]:
            tower.start_training(dtype, dropout, recompute)
        self.train()
        for module in self.backbone.modules():
            for name, value in vars(module).items():
                if isinstance(value, float) and ("dropout" in name or isinstance(module, nn.Dropout)):
                    setattr(module, name, dropout)
        if recompute and not self.is_packed:
            if not self.backbone.supports_gradient_checkpointing:
                raise UserError("This architecture cannot recompute layers. Unset train.activation_checkpointing.")
            self.backbone.gradient_checkpointing_enable({"use_reentrant": False})

    def forward(self, tokens: Ragged, is_query: np.ndarray, num_places: int = 1) -> Tensor:
        """Queries and passages in any order, as one differentiable batch."""
        if self.query_tower is None:
            return self.embed(self.body(*self._training_options), tokens, is_query, num_places)
        shares = [np.flatnonzero(~is_query), np.flatnonzero(is_query)]
        vectors = [
            tower.embed(tower.body(*self._training_options), tokens.take(share), is_query[share], num_places)
            for tower, share in zip(self.towers, shares, strict=True)
            if len(share)
        ]
        return torch.cat(vectors)[to_device(np.argsort(np.concatenate(shares)), self.device)]

    def _token_states(self, body: Body, tokens: Ragged, is_query: np.ndarray, is_kept: np.ndarray) -> Tensor:
        batch, order = self._batch(body, tokens, is_query)
        places = spans(batch.starts[np.argsort(order)], tokens.lengths)
        return body(batch, to_device(places[is_kept], self.device)).float()

    def _pooled_states(self, body: Body, tokens: Ragged, is_query: np.ndarray) -> Tensor:
        batch, order = self._batch(body, tokens, is_query)
        skipped = np.where(is_query[order], self.skipped["query"], self.skipped["passage"])
        only = single_tokens(batch, self.recipe.pooling, skipped)
        hidden = body(batch, only)
        states = pool(hidden, batch, self.recipe.pooling, skipped) if only is None else hidden.float()
        return states[to_device(np.argsort(order), self.device)]

    def _batch(self, body: Body, tokens: Ragged, is_query: np.ndarray) -> tuple[Batch, np.ndarray]:
        """The texts sorted by length, and that order."""
        order, pad_id = np.argsort(-tokens.lengths, kind="stable"), self.backbone.config.pad_token_id or 0
        visible = self.tokenizer.visible_lengths(tokens, is_query)[order]
        return Batch.of(tokens.take(order), self.device, pad_id, body.unpadded, visible), order

    @torch.no_grad()
    def _unrelated_cosine(self) -> float:
        tokens, num_places = self.tokenizer(Strings.of(_UNRELATED), "passage"), self.recipe.num_places("passage")
        vectors = self.embed(self.body(Kernels()), tokens, np.zeros(len(tokens), bool), num_places)
        return 1 - nn.functional.pdist(nn.functional.normalize(vectors.flatten(1))).square().mean().item() / 2

    @torch.no_grad()
    def _packed_form_matches(self) -> bool:
        """Options such as relative positions would make the packed form silently wrong, so it has to prove itself."""
        texts = Strings.of(["a few more words than the others have", "some words of text", "one"])
        trial = self.tokenizer(texts, "passage"), np.zeros(3, bool), self.recipe.num_places("passage")
        expected = self.embed(PaddedBody(self.backbone, Kernels()), *trial)
        tolerances = [(exact_kernels(self.device), 1e-3)]
        if self.device.type == "cuda" and has_bf16(self.device):
            tolerances.append((Kernels(torch.bfloat16), 0.1))
        for kernels, tolerance in tolerances:
            try:
                error = (self.embed(PackedBody(self.backbone, kernels), *trial) - expected).norm()
            except (AttributeError, RuntimeError):
                error = torch.inf
            if not error <= tolerance * expected.norm():
                logger.warning("The packed form does not fit this model, so it runs padded, which is slower.")
                return False
        return True
