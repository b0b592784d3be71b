"""Texts of different lengths, laid end to end in one row of tokens.

Everything but attention treats tokens alike, so it runs on the whole row. Attention sees the row as a few blocks, each
of texts so alike in length that padding them costs less than another block would. With a variable-length kernel there
are no blocks and no padding at all.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...storage.ragged import Ragged, spans

_PADDING_PER_BLOCK = {"cpu": 48, "cuda": 4096}  # tokens that cost about as much as the calls for one more block
_ROW_STEP = 64  # oneDNN generates code for each shape that it meets, so rows come in few lengths


@dataclass(frozen=True)
class Block:
    num_texts: int
    length: int
    mask: Tensor | None  # [texts, length], True at real tokens; None if all are


@dataclass(frozen=True)
class TokenBatch:
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    blocks: list[Block]  # empty if unpadded
    num_spare: int  # tokens after the last block
    offsets: Tensor  # [texts + 1]
    starts: np.ndarray  # [texts]: the same, on the host
    lengths: np.ndarray  # [texts], without padding

    @classmethod
    def of(cls, tokens: Ragged, device: torch.device, pad_id: int, unpadded: bool, visible: np.ndarray) -> "TokenBatch":
        """`tokens` must be sorted, longest first. Attention sees only the first `visible` of each text."""
        lengths = tokens.lengths
        unpadded = unpadded and (visible == lengths).all()  # type: ignore
        ids, widths, blocks = tokens.values, lengths, []
        if not unpadded:
            bounds = list(_block_bounds(lengths, _PADDING_PER_BLOCK[device.type]))
            widths = np.concatenate([np.full(stop - start, lengths[start]) for start, stop in bounds])
            ids = np.full(widths.sum(), pad_id)
            ids[spans(np.cumsum(widths) - widths, lengths)] = tokens.values
            for start, stop in bounds:
                mask = np.arange(lengths[start]) < visible[start:stop, None]
                blocks.append(Block(len(mask), mask.shape[1], None if mask.all() else to_device(mask, device)))
        offsets = np.concatenate([[0], np.cumsum(widths)])
        num_spare = 0 if unpadded or len(ids) < _ROW_STEP else -len(ids) % _ROW_STEP
        row = np.zeros((2, len(ids) + num_spare), np.int64)
        row[:, : len(ids)] = ids, spans(np.zeros_like(widths), widths)
        ids, positions = to_device(row, device)
        return cls(
            ids, positions, blocks, num_spare, to_device(offsets.astype(np.int32), device), offsets[:-1], lengths
        )

    def split(self, row: Tensor) -> Iterator[tuple[Block, Tensor]]:
        """[tokens, ...] as one [texts, length, ...] for each block."""
        *parts, _ = row.split([*(block.num_texts * block.length for block in self.blocks), self.num_spare])
        for block, part in zip(self.blocks, parts, strict=True):
            yield block, part.unflatten(0, (block.num_texts, block.length))


def by_token_budget(lengths: np.ndarray, budget: int) -> list[np.ndarray]:
    """Group texts, longest first, so that each group holds at most `budget` tokens or a single text."""
    order = np.argsort(-lengths, kind="stable")
    ends = np.cumsum(lengths[order])
    groups, start = [], 0
    while start < len(order):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - lengths[order[start]] + budget, "right")))
        groups.append(order[start:stop])
        start = stop
    return groups


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, so that the host can go on to the next batch while this one is copied and computed."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _block_bounds(lengths: np.ndarray, max_padding: int) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(lengths):
        stop = start + int(np.searchsorted(np.cumsum(lengths[start] - lengths[start:]), max_padding, "right"))
        yield start, stop
        start = stop
