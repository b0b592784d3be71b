"""The inferencer: take a checkpoint, search the corpus with it, publish its negatives and its dev scores."""

import functools
from collections.abc import Callable

from ..shared.devices.device import make_deterministic
from ..shared.devices.ranks import Ranks
from ..shared.run import policy
from ..shared.run.history import History
from ..shared.run.policy import Task
from ..shared.run.schedule import Schedule
from ..shared.service.lending import Lending
from ..shared.service.lifecycle import Service
from .refresh import Refresher
from .results import Results
from .watch import watching
from .work import Work


def mine_checkpoints(service: Service, ranks: Ranks) -> None:
    run, lending = service.run, Lending(service)
    if Schedule.of(run.settings()).is_reproducible:
        make_deterministic()
    refresh, results, work = Refresher(service, ranks, lending), Results(run), Work(run)

    def next_task() -> Task | None:
        """Worked out afresh from the run directory each time, so a restart is no event."""
        while (task := policy.next_task(results.tidy())) and not work.take_up(task):
            pass  # what it needs has just been found damaged, which changes the state
        return task

    def carry_out(task: Task) -> None:
        service.heartbeat.advance(activity="mining" if task.generation else "scoring", step=task.step, done=0.0)
        if outcome := refresh(task):
            run.patiently(lambda: results.publish(task, outcome))

    with watching(run.checkpoints) as sleep:
        while task := ranks.from_leader(_wait_for(next_task, service, lending, sleep) if service.is_leader else None):
            if ranks.size == 1:
                run.patiently(functools.partial(carry_out, task))
            else:  # ranks cannot go back alone; they crash together and resume from their shards
                carry_out(task)
    if service.is_leader:
        work.clear()


def _wait_for(
    next_task: Callable[[], Task | None], service: Service, lending: Lending, sleep: Callable[[], None]
) -> Task | None:
    """None once the run is over. It is not while a trainer lives, which may have been started to extend it."""
    run, history = service.run, History(service.run)
    if task := run.patiently(next_task):
        return task
    service.heartbeat.advance(activity="idle")
    with service.heartbeat.waiting("a checkpoint"), lending.lent():
        while run.is_running("trainer") or not policy.is_finished(history.state()):
            service.give_up_with_trainer()
            sleep()
            if task := run.patiently(next_task):
                break
    return task
