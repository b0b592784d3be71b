# pyright: basic, reportMissingImports=false, reportInvalidTypeForm=false, reportIndexIssue=false
"""Unpadded attention for mining on a GPU. torch's kernel works in tiles of 128 tokens, which short passages leave
mostly empty; this one uses small tiles, and so runs at the speed of the memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_QUERIES, _KEYS = 64, 32


def attend_short(qkv: Tensor, offsets: Tensor, longest: int) -> Tensor:
    """qkv [tokens, 3, heads, head width], contiguous -> [tokens, heads * head width]."""
    num_tokens, _, num_heads, width = qkv.shape
    context = torch.empty(num_tokens, num_heads * width, dtype=qkv.dtype, device=qkv.device)
    num_tiles = triton.cdiv(longest, _QUERIES)
    grid = ((len(offsets) - 1) * num_heads * num_tiles,)
    _kernel[grid](qkv, context, offsets, num_tiles, num_heads, width, _QUERIES, _KEYS, num_warps=4, num_stages=2)
    return context


@triton.jit(do_not_specialize=["num_tiles"])
def _kernel(
    qkv: tl.tensor,
    context: tl.tensor,
    offsets: tl.tensor,
    num_tiles: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    tile, head = tl.program_id(0) % num_tiles, tl.program_id(0) // num_tiles % HEADS
    text = tl.program_id(0) // (num_tiles * HEADS)
    start = tl.load(offsets + text)
    length = tl.load(offsets + text + 1) - start
    if tile * QUERIES < length:
        rows, columns = tile * QUERIES + tl.arange(0, QUERIES)[:, None], head * WIDTH + tl.arange(0, WIDTH)[None, :]
        first = qkv + start.to(tl.int64) * (3 * HEADS * WIDTH) + columns
        query = tl.load(first + rows * (3 * HEADS * WIDTH), rows < length, 0.0)
        highest, total = tl.full([QUERIES], float("-inf"), tl.float32), tl.zeros([QUERIES], tl.float32)
        result = tl.zeros([QUERIES, WIDTH], tl.float32)
        for begin in range(0, length, KEYS):  # softmax with a running maximum
            others = begin + tl.arange(0, KEYS)
            keys = first + others[:, None] * (3 * HEADS * WIDTH) + HEADS * WIDTH
            scores = tl.dot(query, tl.trans(tl.load(keys, others[:, None] < length, 0.0)))
            scores = tl.where(others[None, :] < length, scores, float("-inf"))
            higher = tl.maximum(highest, tl.max(scores, 1))
            weights, decay = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
            values = tl.load(keys + HEADS * WIDTH, others[:, None] < length, 0.0)
            result = result * decay[:, None] + tl.dot(weights.to(values.dtype), values)
            highest, total = higher, total * decay + tl.sum(weights, 1)
        places = context + (start.to(tl.int64) + rows) * (HEADS * WIDTH) + columns
        tl.store(places, (result / total[:, None]).to(query.dtype), rows < length)
