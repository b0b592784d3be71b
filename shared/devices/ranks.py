"""The processes of one service, as `torchrun` or the supervisor started them. One process needs no process group."""

import contextlib
import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .device import default_device, describe, refuse_unusable_gpus

T = TypeVar("T")
Waiting = Callable[[], contextlib.AbstractContextManager[Any]]

# Ranks wait for each other while one prepares, publishes or waits for the other service, so no fixed limit is right. A
# peer's death closes its connections, and `service/hangs.py` ends one that is stuck.
_NO_LIMIT = timedelta(days=20)
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None  # for tensors: NCCL between GPUs, else the gloo group that carries decisions
    store: Any = None
    waiting: Waiting = contextlib.nullcontext  # is entered for each wait that is no hang
    _rounds: Iterator[int] = field(default_factory=itertools.count)

    def __str__(self) -> str:
        count = torch.get_num_threads()
        each = describe(self.device) if self.device.type == "cuda" else f"{count} CPU core{'s' * (count > 1)}"
        return f"{self.size} × {each}" if self.size > 1 or self.device.type == "cuda" else each

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with self.waiting():
            dist.all_gather_object(values, value)
        return values

    def from_leader(self, value: T) -> T:
        """Only rank 0 looks at the run directory and decides, or the ranks could see different things and hang."""
        return self.gather(value)[0]

    def spread(self, work: Callable[[Any], T], parts: list[Any]) -> list[T]:
        """Each rank works on one of the leader's `parts`. Only the leader gets the results, which may be large."""
        if self.size == 1:
            return [work(*parts)]
        mine, results = [None], [None] * self.size if self.rank == 0 else None
        with self.waiting():
            dist.scatter_object_list(mine, parts if self.rank == 0 else None, src=0)
        result = work(*mine)
        with self.waiting():
            dist.gather_object(result, results, dst=0)
        return results or []  # type: ignore

    def claims(self, count: int, may_claim: Callable[[], bool]) -> Iterator[int]:
        """Each number below `count` goes to the first rank that is free for it."""
        key = f"claimed-{next(self._rounds)}"
        if self.size == 1:
            yield from range(count)
        while self.size > 1 and self.store.add(key, 0) < count:
            if not may_claim():
                with self.waiting():
                    time.sleep(_POLL_SECONDS)
            elif (number := self.store.add(key, 1) - 1) < count:
                yield number

    def concatenate(self, rows: torch.Tensor, counts: list[int]) -> torch.Tensor:
        """Every rank's rows, in rank order; `counts` says how many each has."""
        if self.size == 1:
            return rows
        padded = torch.cat([rows, rows.new_zeros(max(counts) - len(rows), *rows.shape[1:])])
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded, group=self.group)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


@contextlib.contextmanager
def joined_ranks(exchange_tensors: bool, waiting: Waiting = contextlib.nullcontext) -> Iterator[Ranks]:
    refuse_unusable_gpus()
    device = default_device()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    shared, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(_name_of_attempt(shared, rank, size), shared)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_NO_LIMIT)
    has_own_gpu = device.type == "cuda" and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= torch.cuda.device_count()
    group = dist.new_group(backend="nccl", timeout=_NO_LIMIT) if exchange_tensors and has_own_gpu else None
    yield Ranks(device, rank, size, group, store, waiting)
    dist.destroy_process_group()  # not after an error: it would wait for peers that are gone


def _name_of_attempt(store: Any, rank: int, size: int) -> str:
    """torchrun's store outlives a restart, and with it the addresses of dead ranks. Its count of restarts differs
    between machines, so each rank asks the leader for a new name, under a key that nobody has used before.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"asking-{rank}", own)
        name = store.get(own).decode()
        store.add(f"{name}-joined", 1)
        return name
    while store.add(f"{own}-joined", 0) < size - 1:
        for other in range(1, size):
            store.set(store.get(f"asking-{other}").decode(), own)
        time.sleep(_POLL_SECONDS)
    return own
