"""Single decisions."""

from dataclasses import replace

import pytest

from ance.shared.run import policy
from ance.shared.run.schedule import FixedLag, FreeAdoption, Schedule
from ance.shared.run.state import Checkpoint, Kept, Mined, Result, RunState, Score

FREE = FreeAdoption(steps=100, every=10, warm_start=10, max_staleness=30)


def score(value, approximate=True):
    return Score({"nDCG@10": value}, approximate, value)


def state_at(step, scores, sources=(), pace=None, schedule=FREE):
    """Step 0 has been scored, and each of `scores` is in `best/`."""
    scores = {0: score(0.1, False)} | scores
    newest = Checkpoint(step, 0, str(step), list(map(str, range(0, step, 10))), seconds_per_step=pace)
    results = {str(own): Result(own, str(own), score(0.2), own, seconds=1.5) for own in sources}
    results |= {str(own): Result(own, str(own), value) for own, value in scores.items()}
    kept = [Kept(own, str(own), value) for own, value in scores.items()]
    return RunState(schedule, {step: newest}, False, {own: Mined(own, own, str(own)) for own in sources}, results, kept)


def test_a_lag_fixes_the_step_of_every_adoption():
    schedule = FixedLag(steps=100, every=10, warm_start=15, lag=2)
    assert [schedule.source_at(step) for step in (0, 39, 40, 49, 50)] == [None, None, 20, 20, 30]
    assert [step for step in range(101) if schedule.is_mined(step)] == list(range(20, 100, 10))


def test_without_a_lag_staleness_is_bounded_and_mined_negatives_are_certain():
    schedule = replace(FREE, warm_start=20)
    assert [schedule.may_train(*case) for case in ((27, None), (28, None), (70, 40), (71, 40))] == [1, 0, 1, 0]
    assert [replace(schedule, max_staleness=3).may_train(step, None) for step in (23, 24)] == [1, 0]
    assert Schedule(steps=100, every=10).may_train(99, None)


@pytest.mark.parametrize(
    ("step", "sources", "pace", "is_mined"),
    [
        (90, [70], 0.1, False),
        (80, [70], 0.1, False),  # they would serve for less time than they take
        (80, [70], 0.2, True),  # there is time for it
        (90, [60], 0.1, True),  # the trainer will wait for it
        (90, [], 0.1, True),
        (23, [20], 0.1, False),  # the trainer saved it while it waited for those
        (33, [20], 0.1, True),
        (90, [70], None, True),
    ],
)
def test_negatives_that_would_be_of_little_use_are_not_mined(step, sources, pace, is_mined):
    assert bool(policy.next_task(state_at(step, {}, sources, pace))) == is_mined


@pytest.mark.parametrize(
    ("earlier", "again", "best"), [(score(0.6), None, 100), (score(0.9), 20, 20), (score(0.85, False), None, 20)]
)
def test_an_earlier_model_is_scored_again_only_if_it_leads_the_last(earlier, again, best):
    state = state_at(100, {20: earlier, 100: score(0.8, False)})
    task = policy.next_task(state)
    assert (task and task.step, policy.best(state).source_step, policy.is_finished(state)) == (again, best, not again)
    assert [own.source_step for own in policy.models_to_prune(state)] == ([] if again else [120 - best])


def test_a_longer_serving_length_does_not_hide_the_leader():
    last = Score({"nDCG@10": 0.85}, approximate=False, standing=0.7)
    assert policy.next_task(state_at(100, {20: score(0.8), 100: last})).step == 20


@pytest.mark.parametrize(("start", "earlier", "best"), [(0.1, 0.82, 100), (0.1, 0.84, 20), (0.81, 0.5, 0)])
def test_an_earlier_step_must_lead_the_last_by_more_than_noise_but_the_start_need_not(start, earlier, best):
    last = replace(score(0.8, False), noise=0.03)
    state = state_at(100, {0: score(start, False), 20: score(earlier), 100: last})
    state = replace(state, published_best=[own for own in state.kept if own not in policy.models_to_prune(state)])
    assert policy.best(state).source_step == best and policy.is_finished(state) == (best != 20)


def test_a_tie_goes_to_more_training():
    assert policy.best(state_at(100, {100: score(0.1, False)})).source_step == 100
