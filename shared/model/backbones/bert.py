"""The BERT family, packed, with fused products. It reads the layers' weights and does not call the layers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .attention import attend, drop, has_unpadded_kernel
from .batch import TokenBatch
from .interface import Backbone
from .kernels import Kernels, Product


@dataclass(frozen=True)
class Anatomy:
    """Where a family of models keeps its parts."""

    layers: str = "encoder.layer"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    mix: str = "attention.output.dense"
    mix_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    down_norm: str = "output.LayerNorm"
    positions_follow_padding: bool = False  # RoBERTa counts positions from its padding id + 1


_ROBERTA = Anatomy(positions_follow_padding=True)
_DISTILBERT = Anatomy(
    "transformer.layer",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    *("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
ANATOMIES = {
    **dict.fromkeys(("bert", "electra"), Anatomy()),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), _ROBERTA),
    "distilbert": _DISTILBERT,
}


@dataclass(frozen=True)
class Layer:
    qkv: Product
    mix: Product
    mix_norm: Callable[[Tensor, Tensor], Tensor]
    up: Product
    down: Product
    down_norm: Callable[[Tensor, Tensor], Tensor]


class BertBackbone(Backbone):
    def __init__(self, transformer: Any, kernels: Kernels, dropout: float = 0.0, recompute: bool = False) -> None:
        super().__init__(transformer, kernels, dropout, recompute)
        config, self._embeddings = transformer.config, transformer.embeddings
        self._anatomy = ANATOMIES[config.model_type]
        self._num_heads, self._head_width = config.num_attention_heads, config.hidden_size // config.num_attention_heads
        self._first_position = config.pad_token_id + 1 if self._anatomy.positions_follow_padding else 0
        self._layers = [self._layer(layer) for layer in attrgetter(self._anatomy.layers)(transformer)]
        self.unpadded = has_unpadded_kernel(transformer.device, kernels.dtype, self._head_width, dropout)

    @classmethod
    def fits(cls, transformer: Any) -> bool:
        """Not where a layer has been wrapped or hooked, as by an adapter: reading its weight would bypass that."""
        weighted = (module for module in transformer.modules() if hasattr(module, "weight"))
        return transformer.config.model_type in ANATOMIES and all(
            type(module) in (nn.Linear, nn.Embedding, nn.LayerNorm)
            and not (module._forward_hooks or module._forward_pre_hooks)
            for module in weighted
        )

    def __call__(self, batch: TokenBatch, only: Tensor | None) -> Tensor:
        hidden = self._embed(batch)
        for layer in self._layers:
            apply = partial(self._apply, layer, batch, only if layer is self._layers[-1] else None)
            hidden: Any = checkpoint(apply, hidden, use_reentrant=False) if self._recompute else apply(hidden)
        return hidden

    def _embed(self, batch: TokenBatch) -> Tensor:
        embeddings, first = self._embeddings, self._first_position
        places = embeddings.position_embeddings.weight[first : first + int(batch.lengths[0])]
        if hasattr(embeddings, "token_type_embeddings"):
            places = places + embeddings.token_type_embeddings.weight[0]
        table = embeddings.word_embeddings
        # Where there is a gradient to add to, a few rows are added, and no table of zeros is made for them.
        is_sparse = table.weight.is_cpu and table.weight.grad is not None
        words = nn.functional.embedding(batch.ids, table.weight, table.padding_idx, sparse=is_sparse)
        hidden = embeddings.LayerNorm(words + nn.functional.embedding(batch.positions, places))
        return drop(hidden, self._dropout).to(self._kernels.stream_dtype)

    def _apply(self, layer: Layer, batch: TokenBatch, only: Tensor | None, hidden: Tensor) -> Tensor:
        context = attend(layer.qkv(hidden), batch, self._num_heads, self._dropout)
        if only is not None:  # after the last attention, tokens that pooling does not read no longer matter
            hidden, context = hidden[only], context[only]
        hidden = layer.mix_norm(hidden, drop(layer.mix(context), self._dropout))
        return layer.down_norm(hidden, drop(layer.down(layer.up(hidden)), self._dropout))

    def _layer(self, layer: nn.Module) -> Layer:
        names, kernels = self._anatomy, self._kernels
        query, key, value = map(layer.get_submodule, names.qkv)
        mix, up, down = map(layer.get_submodule, (names.mix, names.up, names.down))
        scale = self._head_width**-0.5
        weight, bias = (
            torch.cat([getattr(query, n) * scale, getattr(key, n), getattr(value, n)]) for n in ("weight", "bias")
        )
        return Layer(
            qkv=kernels.product_for_attention(weight, bias),
            mix=kernels.product(mix.weight, mix.bias),  # type: ignore
            mix_norm=kernels.add_and_norm(layer.get_submodule(names.mix_norm)),
            up=kernels.product(up.weight, up.bias, gelu=True),  # type: ignore
            down=kernels.product(down.weight, down.bias),  # type: ignore
            down_norm=kernels.add_and_norm(layer.get_submodule(names.down_norm)),
        )
