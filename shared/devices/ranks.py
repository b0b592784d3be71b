"""The processes of one service, as `torchrun` or the supervisor started them. One process needs no process group."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .device import default_device, describe, refuse_unusable_gpus

T = TypeVar("T")

# Ranks wait for each other here while one prepares, publishes or waits for the other service. A peer's death closes
# its connections and is noticed at once, so no time limit is needed.
_NO_LIMIT = timedelta(days=365)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None  # for tensors: NCCL between GPUs, else the gloo group that carries decisions

    def __str__(self) -> str:
        count = torch.get_num_threads()
        each = describe(self.device) if self.device.type == "cuda" else f"{count} CPU core{'s' * (count > 1)}"
        return f"{self.size} × {each}" if self.size > 1 or self.device.type == "cuda" else each

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def from_leader(self, value: T) -> T:
        """Only rank 0 looks at the run directory and decides, or the ranks could see different things and hang."""
        return self.gather(value)[0]

    def concatenate(self, rows: torch.Tensor, counts: list[int]) -> torch.Tensor:
        """Every rank's rows, in rank order; `counts` says how many each has."""
        if self.size == 1:
            return rows
        padded = torch.cat([rows, rows.new_zeros(max(counts) - len(rows), *rows.shape[1:])])
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded, group=self.group)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


@contextlib.contextmanager
def joined_ranks(exchange_tensors: bool) -> Iterator[Ranks]:
    refuse_unusable_gpus()
    device, size = default_device(), int(os.environ.get("WORLD_SIZE", 1))
    if size == 1:
        yield Ranks(device)
        return
    dist.init_process_group("gloo", timeout=_NO_LIMIT)
    has_own_gpu = device.type == "cuda" and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= torch.cuda.device_count()
    group = dist.new_group(backend="nccl") if exchange_tensors and has_own_gpu else None
    yield Ranks(device, dist.get_rank(), size, group)
    dist.destroy_process_group()  # not after an error: it would wait for peers that are gone
