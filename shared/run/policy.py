"""Every decision of the protocol, as a pure function of a run's state. The services only carry them out."""

from dataclasses import dataclass
from typing import Literal

from .schedule import Schedule
from .state import BLEND, ORIGINAL, Checkpoint, Kept, Mined, RunState


@dataclass(frozen=True)
class Task:
    """A pass of the inferencer over the corpus."""

    model: Literal["checkpoint", "best", "start", "original", "blend"]  # where the weights are
    step: int
    digest: str  # of the checkpoint that they are, or were copied from
    is_exact: bool = False  # to be scored as it would be served
    generation: int | None = None  # the number of the generation to mine, if any
    previous: int | None = None  # and of the one before it
    can_wait: bool = False  # it gives way to mining, between shards


# The run as a whole


def last_step(state: RunState) -> int:
    """`train.steps`, unless the trainer stopped short of that many and its patience has not changed since."""
    schedule, newest = state.schedule, state.newest
    return newest.step if newest and newest.stopped_early == [schedule.steps, schedule.patience] else schedule.steps


def is_trained(state: RunState) -> bool:
    last = state.checkpoints.get(last_step(state))
    return last is not None and not last.is_damaged


def is_finished(state: RunState) -> bool:
    return _is_exact(state, last_step(state)) and not _baseline_task(state) and not _closing_task(state)


def best(state: RunState) -> Kept | None:
    return _best_of(state.kept, state.schedule.metric)


# The trainer


def generation_to_adopt(state: RunState, step: int, source: int | None) -> Mined | None:
    """For a trainer about to take `step` on the negatives of checkpoint `source`."""
    newer = (own for own in reversed(state.generations.values()) if source is None or own.source_step > source)
    return next((own for own in newer if state.schedule.may_adopt(step, own.source_step)), None)


def needed_to_resume(state: RunState) -> list[Checkpoint | Mined] | None:
    """What must be whole to go on from the newest checkpoint; None if some of it is lost."""
    assert state.newest
    needed = [
        state.generations.get(source) or state.checkpoints.get(source)
        for source in state.schedule.sources_due(state.newest.step)
    ]
    found = [own for own in (state.newest, *needed) if own and not own.is_damaged]
    return found if len(found) > len(needed) else None


def must_roll_back(state: RunState) -> bool:
    """For a trainer that waits: the inferencer cannot mine what is damaged, so the wait might never end."""
    is_damaged = state.has_unreadable_checkpoint or any(own.is_damaged for own in state.checkpoints.values())
    return is_damaged or (state.newest is not None and needed_to_resume(state) is None)


def has_lost_patience(state: RunState, source: int | None) -> bool:
    schedule = state.schedule
    counted = (
        state.score(step) for step in state.results if schedule.warm_start <= step < schedule.settled_before(source)
    )
    scores = [score.standing for score in counted if score and score.standing is not None]
    return bool(scores) and len(scores) - 1 - scores.index(max(scores)) >= (schedule.patience or len(scores))


def checkpoints_to_prune(state: RunState) -> list[int]:
    oldest = _oldest_in_use(state)
    return [
        step
        for step in state.checkpoints
        if step < oldest and (step in state.results or not state.schedule.is_awaited(step))
    ]


# The inferencer


def next_task(state: RunState) -> Task | None:
    """Mining goes before scoring. A reproducible run scores its start first, so that no score comes early or late."""
    if is_finished(state):
        return None
    usable = [step for step, own in state.checkpoints.items() if not own.is_damaged]
    checkpoints = [state.checkpoints[step] for step in state.schedule.to_refresh(usable)]
    if state.held and state.held.digest in state.lineage:
        checkpoints.insert(0, state.held)
    tasks = [task for own in checkpoints if (task := _checkpoint_task(state, own))]
    if tasks and tasks[0].generation and not state.schedule.is_reproducible:
        return tasks[0]
    if task := _baseline_task(state) or next(iter(tasks), None):
        return task
    return _closing_task(state) if _is_exact(state, last_step(state)) else None


def void_generations(state: RunState) -> list[int]:
    lineage = set(state.lineage)
    return [number for number, own in state.all_generations.items() if own.source_digest not in lineage]


def generations_to_prune(state: RunState) -> list[int]:
    """The one before the oldest in use stays too: mining that one again would draw on it."""
    oldest = _oldest_in_use(state)
    return [own.generation for source, own in state.generations.items() if source < oldest][:-1]


def is_worth_keeping(state: RunState, model: Kept) -> bool:
    """Whether a model that has just been scored belongs in `best/`, and is not there yet."""
    is_there = any(own.source_digest == model.source_digest for own in state.kept)
    return not is_there and model in _models_to_keep([model, *state.kept], state.schedule)


def models_to_prune(state: RunState) -> list[Kept]:
    wanted = _models_to_keep(state.kept, state.schedule)
    return [own for own in state.kept if own not in wanted]


def _models_to_keep(models: list[Kept], schedule: Schedule) -> list[Kept]:
    """Step 0; the best with exact scores, blended and not; and the leader in training, which may yet beat those."""
    exact = [own for own in models if not own.score.approximate]
    unblended = [own for own in exact if not own.score.blend]
    chosen = _best_of(exact, schedule.metric), _best_of(unblended, schedule.metric), _leader(models, schedule)
    wanted = [*chosen, *_to_blend(exact, schedule)]
    return [own for own in models if own.source_step == 0 or own in wanted]


def _checkpoint_task(state: RunState, checkpoint: Checkpoint) -> Task | None:
    step, digest, schedule = checkpoint.step, checkpoint.digest, state.schedule
    if step == last_step(state):
        return None if _is_exact(state, step) else Task("checkpoint", step, digest, is_exact=True)
    result, mined = state.results.get(step), state.generations.get(step)
    if not schedule.is_mined(step):
        return None if result or step == 0 else Task("checkpoint", step, digest)
    is_done = result and (step < _oldest_in_use(state) or (mined and result.generation))
    if is_done or (not mined and (_is_too_soon(state, step) or _would_come_too_late(state, checkpoint))):
        return None
    # Void generations count too: a number that the trainer has seen never means anything else.
    last = max([0, *state.all_generations, *(own.generation or 0 for own in state.all_results.values())])
    earlier = [own.generation for source, own in state.generations.items() if source < step]
    number = mined.generation if mined else schedule.generation_number(step, last)
    return Task("checkpoint", step, digest, generation=number, previous=earlier[-1] if earlier else None)


def _is_too_soon(state: RunState, step: int) -> bool:
    """A checkpoint from a wait that is over, or from a stop, has little to add to the one just before it."""
    schedule, source = state.schedule, max(state.generations, default=None)
    is_close = source is not None and not schedule.is_scheduled(step) and step - source < schedule.every
    return is_close and schedule.may_train(step, source)


def _would_come_too_late(state: RunState, checkpoint: Checkpoint) -> bool:
    """The trainer needs no more negatives, and would train on these for less time than it takes to mine them."""
    schedule, source = state.schedule, max(state.generations, default=None)
    if (
        source not in state.results
        or not checkpoint.seconds_per_step
        or not schedule.may_train(schedule.steps - 1, source)
    ):
        return False
    return (schedule.steps - checkpoint.step) * checkpoint.seconds_per_step < 2 * state.results[source].seconds


def _baseline_task(state: RunState) -> Task | None:
    can_wait = not state.schedule.is_reproducible
    if state.lineage and state.original == "apart" and not state.baseline:
        return Task("original", 0, ORIGINAL, is_exact=True, can_wait=can_wait)
    if state.lineage and not _is_exact(state, 0):
        return Task("start", 0, state.lineage[0], is_exact=True, can_wait=can_wait)
    return None


def _closing_task(state: RunState) -> Task | None:
    """After the last step: a model that may be the best but has only an approximate score, and then the blends."""
    for own in (_leader(state.kept, state.schedule), best(state)):
        if own and own.score.approximate:
            return Task("best", own.source_step, own.source_digest, is_exact=True)
    for own in _to_blend(state.kept, state.schedule):
        if BLEND + own.source_digest not in state.all_results:
            return Task("blend", own.source_step, BLEND + own.source_digest, is_exact=True)
    return None


def _to_blend(models: list[Kept], schedule: Schedule) -> list[Kept]:
    """The latest too: where it has lost to an earlier one by memorising, it may have the most to give."""
    trained = _trained(models) if schedule.blends else []
    latest = max(trained, key=lambda own: own.source_step, default=None)
    return [own for own in (latest, _best_of(trained, schedule.metric)) if own]


def _trained(models: list[Kept]) -> list[Kept]:
    return [own for own in models if own.source_step and not own.score.blend]


def _leader(models: list[Kept], schedule: Schedule) -> Kept | None:
    """The step at which the rate has run down is the safe choice, so another must lead it by more than noise."""

    def standing(own: Kept) -> tuple[float, int]:
        return (own.score.standing or 0) + own.score.noise * (own.source_step == schedule.steps), own.source_step

    return max(_trained(models), key=standing, default=None)


def _best_of(models: list[Kept], metric: str) -> Kept | None:
    """A tie goes to more training, since a few dev queries may all be right from the start."""
    return max(models, key=lambda own: (own.score.metrics[metric], own.source_step, not own.score.blend), default=None)


def _is_exact(state: RunState, step: int) -> bool:
    score = state.score(step)
    return score is not None and not score.approximate


def _oldest_in_use(state: RunState) -> int:
    """Checkpoints from this step on, and what was mined from them, may still be needed to resume."""
    recent = state.schedule.to_resume_from(list(state.checkpoints))
    return min((state.checkpoints[step].oldest_source for step in recent), default=0)
