"""Self-attention over a batch's row of tokens, and dropout."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .batch import TokenBatch

# Not cuDNN's, which plans afresh for each shape that it meets, and blocks come in many.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# On a CPU, bf16 products are compiled for each shape. Below this much work, training is faster in float32.
_SMALL_BLOCK = 50_000_000


def has_unpadded_kernel(device: torch.device, dtype: torch.dtype, head_width: int, dropout: float) -> bool:
    is_recent_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return is_recent_gpu and dtype != torch.float32 and head_width % 8 == 0 and not dropout


def steady_attention() -> AbstractContextManager[Any]:
    return sdpa_kernel(_KERNELS)


def attend(qkv: Tensor, batch: TokenBatch, num_heads: int, dropout: float) -> Tensor:
    """qkv [tokens, 3 * width], its queries already scaled -> [tokens, width]."""
    qkv = qkv.unflatten(1, (3, num_heads, -1))
    if not batch.blocks:
        from torch.nn.attention.varlen import varlen_attn  # slow to import, and only for GPUs

        longest = int(batch.lengths[0])
        context = varlen_attn(*qkv.unbind(1), batch.offsets, batch.offsets, longest, longest, scale=1.0)  # type: ignore
        return context.flatten(1)  # type: ignore
    contexts = []
    for block, part in batch.split(qkv):
        is_small = qkv.is_cpu and qkv.requires_grad and part.numel() * block.length < _SMALL_BLOCK
        query, key, value = (part.float() if is_small else part).permute(2, 0, 3, 1, 4)  # [texts, heads, length, -1]
        if qkv.is_cuda:
            context = _attend_with_softmax(query, key, value, block.mask, dropout)
        else:
            context = _attend_without_shift(query, key, value, block.mask, dropout)
        contexts.append(context.transpose(1, 2).to(qkv.dtype).reshape(block.num_texts * block.length, -1))
    return torch.cat([*contexts, qkv.new_zeros(batch.num_spare, contexts[0].shape[1])])


def _attend_with_softmax(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    mask = None if mask is None else mask[:, None, None, :]
    with steady_attention():
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout, scale=1.0)


def _attend_without_shift(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Softmax subtracts each row's maximum only to stay in range, and on a CPU that takes longer than both products.

    So this leaves it out, divides the narrow result instead of the square of weights, and checks the range afterwards.
    """
    weights = (query @ key.mT).exp_()
    if mask is None:
        totals, real_value = weights.sum(-1, keepdim=True), value
    else:
        is_real = mask[:, None, :, None].to(value.dtype)
        totals, real_value = weights @ is_real, value * is_real
    lowest, highest = totals.aminmax()
    limit = 1e15 if weights.requires_grad else 1e35  # gradients are divided by the totals, and must not vanish
    if value.dtype == torch.float16 or not 1 / limit < lowest.item() <= highest.item() < limit:
        return _attend_with_softmax(query, key, value, mask, dropout)
    return drop(weights, dropout) @ real_value / totals


def drop(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    if values.is_cuda:
        return functional.dropout(values, rate)
    # torch's CPU generator is slow enough to dominate a step. This one is seeded from it, and gives 16 bits a value.
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-values.numel() // 4))
    draws = torch.from_numpy(bits.view(np.int16)[: values.numel()]).view(values.shape)
    keep = (draws >= round(rate * 65536) - 32768).view(torch.uint8).to(values.dtype)
    return values * keep / (1 - rate)
