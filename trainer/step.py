"""One update from one batch, on any number of ranks and in any amount of memory.

The loss needs every vector of the global batch, but the model only needs the loss's gradient for its own. So each rank
encodes a share of the texts, all gather the vectors and compute the same loss, and each backpropagates its share. If a
share is too large to hold activations for, it is encoded twice, a chunk at a time (gradient caching).
"""

import contextlib
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..shared.data.store import Tokens
from ..shared.devices.ranks import Ranks
from ..shared.errors import Diverged, UserError
from ..shared.model.backbones.batch import by_token_budget, to_device
from ..shared.model.backbones.kernels import Kernels, has_bf16
from ..shared.model.encoder import Encoder
from ..shared.settings.schema import Settings
from ..shared.storage.ragged import Ragged
from .batches.batch import Batch
from .losses import loss_for
from .memory import estimated_budget
from .optimizer import Optimizer

MAX_FAILED_UPDATES = 25  # in a row; fp16 may need some to find its loss scale


class Learner:
    def __init__(self, encoder: Encoder, tokens: Tokens, settings: Settings, ranks: Ranks) -> None:
        self.encoder, self._tokens, self._settings, self._ranks = encoder, tokens, settings, ranks
        train = settings.train
        if min(train.queries_a_step, len(tokens.train)) < ranks.size:
            raise UserError(f"A batch has fewer queries than there are ranks ({ranks.size}). Raise train.batch_size.")
        dtype = _dtype(train.precision, ranks.device)
        self._how = (Kernels(dtype), train.dropout, train.activation_checkpointing)
        self._loss = loss_for(settings, encoder.scorer)
        _start_training(encoder, train.dropout, train.activation_checkpointing)
        self.optimizer = Optimizer(encoder, train, scale_loss=dtype == torch.float16)
        self.token_budget = train.token_budget or estimated_budget(encoder, train.activation_checkpointing, ranks.size)
        self._model: torch.nn.Module = encoder
        if ranks.size > 1:
            # Looking for unused parameters also keeps DDP from reordering its buckets after the first step, which would
            # make a resumed run add the ranks' gradients in another order.
            self._model = DistributedDataParallel(
                encoder, process_group=ranks.group, find_unused_parameters=True, broadcast_buffers=False
            )
        self._num_failed = 0

    def learn(self, batch: Batch, step: int) -> Tensor:
        """Returns the loss and the gradient's norm, which a GPU may not have reached yet."""
        return torch.stack([self.backpropagate(batch, step), self.optimizer.step(step)])

    def read(self, figures: list[Tensor], steps: range) -> list[dict[str, float | None]]:
        """What `learn` returned for these steps. Only here does the host wait."""
        found: list[dict[str, float | None]] = []
        for step, (loss, norm) in zip(steps, torch.stack(figures).tolist(), strict=True):
            self._num_failed = 0 if math.isfinite(norm) else self._num_failed + 1
            if self._num_failed >= MAX_FAILED_UPDATES:
                raise Diverged(f"no gradient has been finite since step {step + 1 - self._num_failed}")
            found.append({"loss": None, "grad_norm": None} if self._num_failed else {"loss": loss, "grad_norm": norm})
        return found

    def try_the_worst(self, budget: int) -> None:
        """A chunk of nothing but the longest passage, as large as a batch can give this rank. Nothing is learnt."""
        train, lengths = self._settings.train, self._tokens.passages.lengths
        most = -(-train.queries_a_step * (2 + train.negatives) // self._ranks.size)
        tokens = self._tokens.passages.take(np.full(np.clip(budget // lengths.max(), 1, most), lengths.argmax()))
        is_query = np.zeros(len(tokens), bool)
        try:
            num_places = int(self.encoder.scorer.counts(tokens, is_query).max())
            self.encoder(tokens, is_query, num_places, *self._how).sum().backward()
        finally:
            self.optimizer.discard_gradients()

    def backpropagate(self, batch: Batch, step: int) -> Tensor:
        """Leave the gradient of the global batch's loss in the parameters, on every rank."""
        ranks, num_queries = self._ranks, len(batch.queries)
        tokens = Ragged.join([self._tokens.train.take(batch.queries), self._tokens.passages.take(batch.passages)])
        longest_first = np.argsort(-tokens.lengths, kind="stable")
        shares = [longest_first[rank :: ranks.size] for rank in range(ranks.size)]
        num_places = int(self.encoder.scorer.counts(tokens, np.arange(len(tokens)) < num_queries).max())
        mine = shares[ranks.rank]
        chunks = [mine[group] for group in by_token_budget(tokens.lengths[mine], self.token_budget)]

        def encode(index: int) -> Tensor:
            self._seed_dropout(step, index)
            return self._model(tokens.take(chunks[index]), chunks[index] < num_queries, num_places, *self._how)

        # The last chunk keeps its activations, so it is not encoded twice. A batch that fits is only that chunk.
        with torch.no_grad():
            parts = [encode(index) for index in range(len(chunks) - 1)]
        with self._syncing(len(chunks) == 1):
            parts.append(encode(len(chunks) - 1))
            gathered = ranks.concatenate(torch.cat(parts).detach(), [len(share) for share in shares]).requires_grad_()
            vectors = gathered[to_device(np.argsort(np.concatenate(shares)), ranks.device)]
            loss = self._loss(vectors[:num_queries], vectors[num_queries:], batch)
            # DDP averages over ranks what should be a sum of shares.
            (gradient,) = torch.autograd.grad(loss * (self.optimizer.loss_scale * ranks.size), gathered)
            gradients = gradient.split([len(share) for share in shares])[ranks.rank].split([len(c) for c in chunks])
            parts[-1].backward(gradients[-1])
        for index in range(len(chunks) - 1):
            with self._syncing(index == len(chunks) - 2):
                encode(index).backward(gradients[index])
        return loss.detach()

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


def _start_training(encoder: Encoder, dropout: float, recompute: bool) -> None:
    encoder.train()
    for tower in encoder.towers:
        for module in tower.transformer.modules():
            for name, value in vars(module).items():
                if isinstance(value, float) and ("dropout" in name or isinstance(module, torch.nn.Dropout)):
                    setattr(module, name, dropout)
        if recompute and not tower.is_packed:
            if not tower.transformer.supports_gradient_checkpointing:
                raise UserError("This architecture cannot recompute layers. Unset train.activation_checkpointing.")
            tower.transformer.gradient_checkpointing_enable({"use_reentrant": False})


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        precision = "bf16" if has_bf16(device) else "fp16" if device.type == "cuda" else "fp32"
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
