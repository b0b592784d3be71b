"""Sharing out the GPUs and cores between the services, without importing torch."""

import math
from dataclasses import dataclass

from ...shared.errors import UserError
from ...shared.run.directory import ServiceName
from ...shared.settings.schema import Settings

_LEAST_QUERIES = 8  # of a batch, for each of the trainer's cards


@dataclass(frozen=True)
class Share:
    num_ranks: int
    num_threads: int  # for each rank
    gpus: list[str]
    num_threads_alone: int = 0  # while the other service is idle; 0 if it never borrows
    num_guests: int = 0  # the last ranks, which are on the other service's cards and work only while it is idle
    is_shared: bool = False  # both services work on some card at once


def goes_by_work(settings: Settings, gpus: list[str]) -> bool:
    machine = settings.machine
    return len(gpus) > 1 and not (settings.mining.take_turns or machine.trainer_ranks or machine.inferencer_ranks)


def share_out(
    settings: Settings, gpus: list[str], num_cores: int, trainer_share: float = 0.5
) -> dict[ServiceName, Share]:
    """Cores in halves, and cards by the work. Services that take turns both get everything."""
    trainers, inferencers = settings.machine.trainer_ranks, settings.machine.inferencer_ranks
    take_turns, count = settings.mining.take_turns, len(gpus)
    if gpus and max(trainers or 0, inferencers or 0) > count:
        raise UserError(f"Only {count} GPUs are visible. Lower machine.trainer_ranks or machine.inferencer_ranks.")
    # Rounded up, because the inferencer can borrow the trainer's cards, but not the trainer the inferencer's.
    wanted = count if take_turns else count - inferencers if inferencers else math.ceil(count * trainer_share)
    trainers = trainers or max(1, min(wanted, settings.train.queries_a_step // _LEAST_QUERIES))
    num_guests = trainers if not inferencers and not take_turns and trainers < count else 0
    inferencers = inferencers or count or 1
    cores = (num_cores, num_cores) if take_turns else (num_cores - num_cores // 2, num_cores // 2)
    # The number of threads changes the last bits of a sum, so a reproducible run keeps its own.
    may_borrow = not gpus and not settings.mining.is_reproducible and trainers == inferencers == 1 < num_cores
    alone, is_shared = num_cores * may_borrow, not take_turns and trainers + inferencers - num_guests > count
    last_first = gpus[trainers:] + gpus[:trainers] if num_guests else gpus[-inferencers:]
    return {
        "trainer": Share(trainers, max(1, cores[0] // trainers), gpus[:trainers], alone, 0, is_shared),
        "inferencer": Share(inferencers, max(1, cores[1] // inferencers), last_first, alone, num_guests, is_shared),
    }
