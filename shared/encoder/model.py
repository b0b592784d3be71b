"""The encoder: token ids in, vectors out, for training, mining, evaluation and export alike."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.ragged import Ragged, Strings
from ..errors import UserError
from .batch import Batch, by_token_budget, to_device
from .bodies import ANATOMIES, Body, PackedBody, PaddedBody
from .kernels import Kernels, exact_kernels, has_bf16
from .pooling import pool, single_tokens
from .recipe import Recipe, Role
from .tokenizer import Tokenizer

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
        names = ("similarity", "query_tokens", "passage_tokens", "query_prompt", "passage_prompt", "lower_case")
        settings = {f"model.{name}": getattr(self.recipe, name) for name in names} | {"model.towers": len(self.towers)}
        if len(self.recipe.pooling) == 1:
            settings["model.pooling"] = self.recipe.pooling[0]
        config = self.backbone.config
        return {"settings": settings, "width": config.hidden_size, "num_layers": config.num_hidden_layers}

    def body(self, kernels: Kernels, dropout: float = 0.0, recompute: bool = False) -> Body:
        """A way to run the present weights. It goes stale when they change."""
        if self.is_packed:
            return PackedBody(self.backbone, kernels, dropout, recompute)
        return PaddedBody(self.backbone, kernels)

    def embed(self, body: Body, tokens: Ragged, skipped: np.ndarray, for_scoring: bool = True) -> Tensor:
        """One batch, sorted longest first. Vectors `for_scoring` give the model's similarity as a dot product."""
        batch = Batch.of(tokens, self.device, self.backbone.config.pad_token_id or 0, body.unpadded)
        only = single_tokens(batch, self.recipe.pooling, skipped)
        hidden = body(batch, only)
        vectors = self.head(pool(hidden, batch, self.recipe.pooling, skipped) if only is None else hidden.float())
        return nn.functional.normalize(vectors) if for_scoring and self.recipe.similarity == "cosine" else vectors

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

    def forward(self, tokens: Ragged, is_query: np.ndarray) -> Tensor:
        """Queries and passages in any order, as one differentiable batch."""
        order = np.argsort(-tokens.lengths, kind="stable")
        skipped = np.where(is_query, self.tower("query").skipped["query"], self.skipped["passage"])
        shares = [order] if self.query_tower is None else [order[~is_query[order]], order[is_query[order]]]
        vectors = [
            tower.embed(tower.body(*self._training_options), tokens.take(share), skipped[share])
            for tower, share in zip(self.towers, shares, strict=True)
            if len(share)
        ]
        return torch.cat(vectors)[to_device(np.argsort(np.concatenate(shares)), self.device)]

    @torch.no_grad()
    def _packed_form_matches(self) -> bool:
        """Options such as relative positions would make the packed form silently wrong, so it has to prove itself."""
        texts = Strings.of(["a few more words than the others have", "some words of text", "one"])
        tokens, skipped = self.tokenizer(texts, "passage"), np.zeros(3, int)
        tokens = tokens.take(np.argsort(-tokens.lengths))
        expected = self.embed(PaddedBody(self.backbone, Kernels()), tokens, skipped)
        trials = [(exact_kernels(self.device), 1e-3)]
        if self.device.type == "cuda" and has_bf16(self.device):
            trials.append((Kernels(torch.bfloat16), 0.1))
        for kernels, tolerance in trials:
            try:
                error = (self.embed(PackedBody(self.backbone, kernels), tokens, skipped) - expected).norm()
            except (AttributeError, RuntimeError):
                error = torch.inf
            if not error <= tolerance * expected.norm():
                logger.warning("The packed form does not fit this model, so it runs padded, which is slower.")
                return False
        return True


class Encoding:
    """Inference with an encoder's present weights, in batches of similar length under a token budget."""

    def __init__(self, encoder: Encoder, kernels: Kernels | None = None, token_budget: int | None = None) -> None:
        self.encoder = encoder
        width = encoder.backbone.config.hidden_size
        self.token_budget = token_budget or (65_536 if encoder.device.type == "cuda" else max(2048, 524_288 // width))
        self.on_progress: Callable[[int], None] = lambda num_texts: None
        with torch.no_grad():
            self.bodies = {tower: tower.body(kernels or exact_kernels(encoder.device)) for tower in encoder.towers}

    @torch.no_grad()
    def __call__(self, tokens: Ragged, role: Role, rows: np.ndarray | None = None, for_scoring: bool = True) -> Tensor:
        """Float32 vectors on the encoder's device, for `rows` of `tokens` or for all."""
        rows = np.arange(len(tokens)) if rows is None else rows
        while True:
            try:
                vectors = self._encode(tokens, role, rows, for_scoring)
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
    def calibrate(self, tokens: Ragged) -> None:
        """Show these texts, as one batch, to kernels that set their scales by the first batch they see."""
        for tower, body in self.bodies.items():
            tower.embed(body, tokens.take(np.argsort(-tokens.lengths)), np.zeros(len(tokens), int))

    def texts(self, texts: Strings, role: Role, for_scoring: bool = True) -> Tensor:
        return self(self.encoder.tokenizer(texts, role), role, for_scoring=for_scoring)

    def _encode(self, tokens: Ragged, role: Role, rows: np.ndarray, for_scoring: bool) -> Tensor:
        encoder, vectors = self.encoder.tower(role), None
        for group in by_token_budget(tokens.lengths_of(rows), self.token_budget):
            skipped = np.full(len(group), encoder.skipped[role])
            part = encoder.embed(self.bodies[encoder], tokens.take(rows[group]), skipped, for_scoring)
            vectors = part.new_empty(len(rows), part.shape[1]) if vectors is None else vectors
            vectors[to_device(group, encoder.device)] = part
            self.on_progress(len(group))
        assert vectors is not None, "there is at least one text"
        return vectors
