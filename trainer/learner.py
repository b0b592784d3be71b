"""One update from one batch, on any number of ranks and in any amount of memory.

The loss needs every vector of the global batch, but the model only needs the loss's gradient for its own. So each rank
encodes a share of the texts, all gather the vectors and compute the same loss, and each backpropagates its share. If a
share is too large to hold activations for, it is encoded twice, a chunk at a time (gradient caching).
"""

import contextlib
import logging
import math
import os

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..shared.data.ragged import Ragged
from ..shared.data.store import Tokens
from ..shared.encoder.batch import by_token_budget, to_device
from ..shared.encoder.kernels import has_bf16
from ..shared.encoder.model import Encoder
from ..shared.errors import Diverged, UserError
from ..shared.ranks import Ranks
from ..shared.scoring import all_scores
from ..shared.settings import Settings
from .drawing import Examples
from .losses import loss_for
from .optimizer import Optimizer

MAX_FAILED_UPDATES = 25  # in a row; fp16 may need some to find its loss scale

logger = logging.getLogger(__name__)


class Learner:
    def __init__(self, encoder: Encoder, tokens: Tokens, settings: Settings, ranks: Ranks) -> None:
        self.encoder, self._tokens, self._settings, self._ranks = encoder, tokens, settings, ranks
        train = settings.train
        if min(train.batch_size, len(tokens.train)) < ranks.size:
            raise UserError(f"A batch has fewer queries than there are ranks ({ranks.size}). Raise train.batch_size.")
        dtype = _dtype(train.precision, ranks.device)
        encoder.start_training(dtype, train.dropout, train.activation_checkpointing)
        self.optimizer = Optimizer(encoder, train, scale_loss=dtype == torch.float16)
        self.token_budget = train.token_budget or _token_budget(encoder, train.activation_checkpointing)
        self._model: torch.nn.Module = encoder
        if ranks.size > 1:
            # Looking for unused parameters also keeps DDP from reordering its buckets after the first step, which would
            # make a resumed run add the ranks' gradients in another order.
            self._model = DistributedDataParallel(
                encoder, process_group=ranks.group, find_unused_parameters=True, broadcast_buffers=False
            )
        self._num_failed = 0

    def learn(self, examples: Examples, step: int) -> dict[str, float | None]:
        loss = self.backpropagate(examples, step)
        norm = self.optimizer.step(step)
        if math.isfinite(norm):
            self._num_failed = 0
            return {"loss": loss.item(), "grad_norm": norm}
        self._num_failed += 1
        if self._num_failed >= MAX_FAILED_UPDATES:
            raise Diverged(f"no gradient has been finite since step {step + 1 - self._num_failed}")
        return {"loss": None, "grad_norm": None}

    def backpropagate(self, examples: Examples, step: int) -> Tensor:
        """Leave the gradient of the global batch's loss in the parameters, on every rank."""
        ranks, num_queries = self._ranks, len(examples.queries)
        tokens = Ragged.join([self._tokens.train.take(examples.queries), self._tokens.passages.take(examples.passages)])
        longest_first = np.argsort(-tokens.lengths, kind="stable")
        shares = [longest_first[rank :: ranks.size] for rank in range(ranks.size)]
        num_places = int(self.encoder.counts(tokens, np.arange(len(tokens)) < num_queries).max())
        mine = shares[ranks.rank]
        chunks = [mine[group] for group in by_token_budget(tokens.lengths[mine], self.token_budget)]

        def encode(index: int) -> Tensor:
            self._seed_dropout(step, index)
            return self._model(tokens.take(chunks[index]), chunks[index] < num_queries, num_places)

        # The last chunk keeps its activations, so it is not encoded twice. A batch that fits is only that chunk.
        with torch.no_grad():
            parts = [encode(index) for index in range(len(chunks) - 1)]
        with self._syncing(len(chunks) == 1):
            parts.append(encode(len(chunks) - 1))
            gathered = ranks.concatenate(torch.cat(parts).detach(), [len(share) for share in shares]).requires_grad_()
            vectors = gathered[to_device(np.argsort(np.concatenate(shares)), ranks.device)]
            loss = self._loss(vectors[:num_queries], vectors[num_queries:], examples)
            # DDP averages over ranks what should be a sum of shares.
            (gradient,) = torch.autograd.grad(loss * (self.optimizer.loss_scale * ranks.size), gathered)
            gradients = gradient.split([len(share) for share in shares])[ranks.rank].split([len(c) for c in chunks])
            parts[-1].backward(gradients[-1])
        for index in range(len(chunks) - 1):
            with self._syncing(index == len(chunks) - 2):
                encode(index).backward(gradients[index])
        return loss.detach()

    def _loss(self, queries: Tensor, passages: Tensor, examples: Examples) -> Tensor:
        scores = all_scores(queries, passages) / (self._settings.train.temperature or 1.0)
        positives, weights = (to_device(array, scores.device) for array in (examples.positives, examples.weights))
        return loss_for(self._settings)(scores, positives, weights)

    def _syncing(self, is_last: bool) -> contextlib.AbstractContextManager[None]:
        if isinstance(self._model, DistributedDataParallel) and not is_last:
            return self._model.no_sync()
        return contextlib.nullcontext()

    def _seed_dropout(self, step: int, chunk: int) -> None:
        """By position in the run, so that a chunk encoded twice, or a step taken again, drops the same units."""
        if self._settings.train.dropout:
            device = self._ranks.device
            seed = np.random.SeedSequence([self._settings.seed, 2, step, self._ranks.rank, chunk]).generate_state(1)
            generator = (
                torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
            )
            generator.manual_seed(int(seed[0]))


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        precision = "bf16" if has_bf16(device) else "fp16" if device.type == "cuda" else "fp32"
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]


def _token_budget(encoder: Encoder, recompute: bool) -> int:
    """From the device's size, not from what is free at the moment, so that every start of a run chooses alike."""
    config = encoder.backbone.config
    if encoder.device.type == "cuda":
        memory = torch.cuda.get_device_properties(encoder.device).total_memory // 2
    else:
        memory = min(4 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)
    attention = 8 * config.num_attention_heads * encoder.recipe.max_tokens("passage")
    per_token = (64 * config.hidden_size + attention) * (2 if recompute else config.num_hidden_layers)
    return max(1024, (memory - 16 * sum(parameter.numel() for parameter in encoder.parameters())) // per_token)
