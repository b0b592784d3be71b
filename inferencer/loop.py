"""The inferencer: take a checkpoint, search the corpus with it, publish its negatives and its dev scores."""

import functools
import time
from collections.abc import Callable

from ..shared.device import make_deterministic
from ..shared.ranks import Ranks
from ..shared.run.service import Service
from .agenda import Agenda
from .outputs import Outputs
from .refresh import Refresher
from .task import Task
from .watch import watching
from .work import Work


def mine_checkpoints(service: Service, ranks: Ranks) -> None:
    run = service.run
    if run.settings().mining.lag is not None:
        make_deterministic()
    refresh, outputs = Refresher(service, ranks), Outputs(service)
    agenda = Agenda(service, outputs)

    def carry_out(task: Task) -> None:
        started = time.perf_counter()
        service.heartbeat.advance(activity="mining" if task.generation else "scoring", step=task.step, done=0.0)
        if result := refresh(task):
            run.patiently(lambda: outputs.record(task, result, time.perf_counter() - started))

    with watching(run.checkpoints) as sleep:
        while task := ranks.from_leader(_next_task(service, agenda, sleep) if service.is_leader else None):
            if ranks.size == 1:
                run.patiently(functools.partial(carry_out, task))
            else:  # ranks cannot go back alone; they crash together and resume from their shards
                carry_out(task)
    if service.is_leader:
        Work(run).clear()


def _next_task(service: Service, agenda: Agenda, sleep: Callable[[], None]) -> Task | None:
    service.heartbeat.advance(activity="idle")
    with service.heartbeat.waiting("a checkpoint"):
        while not (task := service.run.patiently(agenda.next)) and not service.run.patiently(agenda.is_over):
            sleep()
    return task
