"""Sharing out the GPUs and cores between the services, without importing torch."""

import os
import subprocess
from dataclasses import dataclass

from ..shared.errors import UserError
from ..shared.run.directory import ServiceName
from ..shared.settings import Settings


@dataclass(frozen=True)
class Share:
    num_ranks: int
    num_threads: int  # for each rank
    gpus: list[str]
    num_threads_alone: int = 0  # while the other service is idle; 0 if it never borrows

    def __str__(self) -> str:
        if self.gpus:
            return f"GPU {', '.join(self.gpus)}"
        ranks = f"{self.num_ranks} × " if self.num_ranks > 1 else ""
        alone = f" ({self.num_threads_alone} when alone)" if self.num_threads_alone else ""
        return f"{ranks}{self.num_threads} {'cores' if self.num_threads > 1 else 'core'}{alone}"


def share_out(settings: Settings, gpus: list[str], num_cores: int) -> dict[ServiceName, Share]:
    """Half each. Services that take turns both get everything, and so do two that have only one GPU."""
    trainers, inferencers = settings.machine.trainer_ranks, settings.machine.inferencer_ranks
    take_turns = settings.mining.lag == 0 and settings.mining.source == "ance"
    if gpus and max(trainers or 0, inferencers or 0) > len(gpus):
        raise UserError(f"Only {len(gpus)} GPUs are visible. Lower machine.trainer_ranks or machine.inferencer_ranks.")
    if take_turns:
        trainers, inferencers = trainers or len(gpus) or 1, inferencers or len(gpus) or 1
    else:
        trainers = trainers or max(1, len(gpus) - (inferencers or len(gpus) // 2))
        inferencers = inferencers or max(1, len(gpus) - trainers)
    cores = (num_cores, num_cores) if take_turns else (num_cores - num_cores // 2, num_cores // 2)
    # The number of threads changes the last bits of a sum, so a reproducible run keeps its own.
    may_borrow = not gpus and settings.mining.lag is None and trainers == inferencers == 1 < num_cores
    alone = num_cores if may_borrow else 0
    return {
        "trainer": Share(trainers, max(1, cores[0] // trainers), gpus[:trainers], alone),
        "inferencer": Share(inferencers, max(1, cores[1] // inferencers), gpus[-inferencers:], alone),
    }


def visible_gpus() -> list[str]:
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu.strip() for gpu in named.split(",") if gpu.strip() not in ("", "-1")]
    try:
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


def available_cores() -> int:
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
