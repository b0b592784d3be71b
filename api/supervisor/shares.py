"""Sharing out the GPUs and cores between the services, without importing torch."""

from dataclasses import dataclass

from ...shared.errors import UserError
from ...shared.run.directory import ServiceName
from ...shared.settings.schema import Settings


@dataclass(frozen=True)
class Share:
    num_ranks: int
    num_threads: int  # for each rank
    gpus: list[str]
    num_threads_alone: int = 0  # while the other service is idle; 0 if it never borrows


def share_out(settings: Settings, gpus: list[str], num_cores: int) -> dict[ServiceName, Share]:
    """Half each. Services that take turns both get everything, and so do two that have only one GPU."""
    trainers, inferencers = settings.machine.trainer_ranks, settings.machine.inferencer_ranks
    take_turns = settings.mining.take_turns
    if gpus and max(trainers or 0, inferencers or 0) > len(gpus):
        raise UserError(f"Only {len(gpus)} GPUs are visible. Lower machine.trainer_ranks or machine.inferencer_ranks.")
    if take_turns:
        trainers, inferencers = trainers or len(gpus) or 1, inferencers or len(gpus) or 1
    else:
        trainers = trainers or max(1, len(gpus) - (inferencers or len(gpus) // 2))
        inferencers = inferencers or max(1, len(gpus) - trainers)
    cores = (num_cores, num_cores) if take_turns else (num_cores - num_cores // 2, num_cores // 2)
    # The number of threads changes the last bits of a sum, so a reproducible run keeps its own.
    may_borrow = not gpus and not settings.mining.is_reproducible and trainers == inferencers == 1 < num_cores
    alone = num_cores if may_borrow else 0
    return {
        "trainer": Share(trainers, max(1, cores[0] // trainers), gpus[:trainers], alone),
        "inferencer": Share(inferencers, max(1, cores[1] // inferencers), gpus[-inferencers:], alone),
    }
