"""Thousands of runs with random speeds, kills, damage and lags."""

import random
from dataclasses import replace

import cards
import pytest
from simulator import Deadlock, Machine, Simulation

from ance.shared.errors import UserError
from ance.shared.run import policy
from ance.shared.run.schedule import FixedLag, FreeAdoption, Schedule
from ance.shared.run.state import BLEND


def cases(kind, count):
    rng = random.Random(kind.__name__)
    while count:
        every = rng.randint(1, 8)
        own = {FreeAdoption: {"max_staleness": rng.randint(0, 4 * every)}, FixedLag: {"lag": rng.randint(0, 3)}}
        shape = {"steps": rng.randint(1, 8 * every), "every": every, "warm_start": rng.choice([0, rng.randint(0, 9)])}
        shape["blends"] = rng.random() < 0.5
        schedule = kind(**shape, patience=rng.choice([None, None, 1, 2]), **own.get(kind, {}))
        faults = rng.choice([0, 1, 6]), rng.choice([0, 0, 1, 6])
        machine = Machine(1.0, 10 ** rng.uniform(-1, 2), *faults, rng.choice(["step 0", "apart", "unknown"]))
        try:
            schedule.check()
        except UserError:
            continue
        count -= 1
        yield schedule, machine, count


def adoptions(run):
    return [run.trained_on[step] for step in range(policy.last_step(run.state()))]


@pytest.mark.parametrize("kind", [Schedule, FreeAdoption, FixedLag])
def test_every_run_ends_with_an_exact_best_and_a_baseline(kind):
    """The simulator itself fails on a deadlock, and on anything that is pruned while it is needed."""
    for case in cases(kind, 1000):
        run = Simulation(*case).run()
        state = run.state()
        best, last = policy.best(state), policy.last_step(state)
        assert not best.score.approximate and (state.baseline is None) == (state.original == "unknown"), case
        assert best.score.metrics["nDCG@10"] >= max(run.true_score(0), run.true_score(last)), case
        assert len(state.kept) <= 3 + 2 * state.schedule.blends, case
        assert (BLEND + state.checkpoints[last].digest in state.all_results) == state.schedule.blends, case


def test_staleness_stays_within_its_bound_and_nine_steps_in_ten_have_mined_negatives():
    for schedule, *rest in cases(FreeAdoption, 1000):
        sources = adoptions(Simulation(schedule, *rest).run())
        for step, source in enumerate(sources):
            assert step - max(source or 0, schedule.warm_start) <= schedule.max_staleness, (schedule, rest)
            assert source is None or schedule.warm_start <= source <= step, (schedule, rest)
        assert sources[schedule.warm_start :].count(None) <= (schedule.steps - schedule.warm_start) / 10


def test_a_fixed_lag_adopts_alike_whatever_happens():
    for schedule, machine, seed in cases(FixedLag, 1000):
        calm, rough = Simulation(schedule, Machine()).run(), Simulation(schedule, machine, seed).run()
        expected = [(step // schedule.every - schedule.lag) * schedule.every for step in range(len(adoptions(calm)))]
        assert adoptions(calm) == [source if source >= schedule.warm_start else None for source in expected]
        assert adoptions(rough) == adoptions(calm), (schedule, machine, seed)
        assert machine.num_damages or policy.best(rough.state()) == policy.best(calm.state())


def test_mining_does_not_wait_for_a_slow_baseline():
    schedule = FreeAdoption(steps=1000, every=100, warm_start=10, max_staleness=300)
    sources = adoptions(Simulation(schedule, Machine(refresh_seconds=40, original="apart")).run())
    assert sources.count(None) <= 3 + 40 + 40 + 5  # a shard of the baseline and one refresh, not two passes in float32


@pytest.mark.parametrize("num_cards", [1, 2, 4, 8])
@pytest.mark.parametrize("name", cards.SETS)
def test_the_cards_are_kept_busy(name, num_cards):
    assert 0.85 <= cards.simulate(name, num_cards)[2] <= 1


@pytest.mark.parametrize(
    ("function", "wrong", "error"),
    [
        ("must_roll_back", lambda state: False, Deadlock),
        ("checkpoints_to_prune", lambda state: list(state.checkpoints)[:-1], AssertionError),
    ],
)
def test_the_simulator_catches_a_wrong_policy(function, wrong, error, monkeypatch):
    monkeypatch.setattr(policy, function, wrong)
    with pytest.raises(error):
        for schedule, machine, seed in cases(FixedLag, 300):
            Simulation(schedule, replace(machine, num_damages=6 * (error is Deadlock)), seed).run()
