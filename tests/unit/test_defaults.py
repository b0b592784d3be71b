"""The settings that follow from the data, the model and the machine."""

import logging
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import sentences, train, write_jsonl

from ance import api
from ance.api.supervisor.shares import share_out
from ance.shared.model.facts import facts_of
from ance.shared.model.saved.loading import load_encoder
from ance.shared.run.directory import Run
from ance.shared.run.schedule import Schedule
from ance.shared.service.lending import CORES_VARIABLE, Lending
from ance.shared.service.lifecycle import Service
from ance.shared.settings.automatic import Sizes, resolve
from ance.shared.settings.options import settings_from
from ance.shared.settings.schema import ModelSettings
from ance.shared.storage.locks import is_held

TINY = {"settings": {}, "width": 128, "num_layers": 2, "is_retriever": False, "unrelated_cosine": 0.6}
MINILM = TINY | {"width": 384, "num_layers": 6, "is_retriever": True, "unrelated_cosine": 0.0}


def resolved(model, passages, queries, pairs=None, **settings):
    given = settings_from({key.replace("__", "."): value for key, value in settings.items()})
    return resolve(given, Sizes(passages, queries, pairs or queries), model)


@pytest.mark.parametrize(
    ("model", "sizes", "expected"),
    [
        (TINY, (15_825, 11_247, 12_771), (375, 75, 75, 5e-4, 0.1)),
        (TINY, (3_633, 2_590, 110_575), (529, 52, 52, 5e-4, 0.1)),
        (TINY, (200, 180), (150, 21, 21, 5e-4, 0.1)),
        (MINILM, (200, 180), (30, 15, 0, 1e-4, 0.05)),
        (MINILM | {"num_layers": 12, "unrelated_cosine": 0.72}, (10_000, 9_000), (141, 70, 0, 6e-5, 0.014)),
        (TINY | {"width": 768, "num_layers": 12}, (8_800_000, 500_000), (15_625, 3125, 3125, 2e-5, 0.1)),
    ],
)
def test_the_recipe_follows_from_the_sizes(model, sizes, expected):
    train = resolved(model, *sizes).train
    assert (train.steps, train.checkpoint_every, train.warm_start_steps, train.lr, train.temperature) == expected


def test_a_curriculum_and_patience_get_room():
    assert resolved(MINILM, 9000, 3200, denoise__verified_epochs=2, denoise__blend_epochs=3).train.steps == 600
    assert resolved(MINILM, 90_000, 3200, train__patience=3).train.checkpoint_every == 5


@given(
    st.sampled_from([TINY, MINILM]), st.integers(1, 10**7), st.integers(1, 10**6), st.sampled_from([None, 0, 1, 2, 3])
)
def test_every_automatic_schedule_reaches_mined_negatives(model, passages, queries, lag):
    schedule = Schedule.of(resolved(model, passages, queries, mining__lag=lag))
    assert schedule.first_source + (lag or 0) * schedule.every < schedule.steps
    assert schedule.warm_start <= schedule.steps / 5
    assert lag is not None or schedule.max_staleness >= 3 * schedule.every


def test_a_second_run_from_a_retriever_is_shorter_and_says_what_it_chose(finished, data, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "ance"):
        api.prepare(tmp_path / "run", data=data, model=finished)
    train = Run(tmp_path / "run").settings().train
    assert (train.steps, train.warm_start_steps) == (30, 0)
    for name in ("steps", "lr", "temperature", "checkpoint_every", "warm_start_steps"):
        assert f"train.{name}={getattr(train, name)}" in caplog.text


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("sentence-transformers/all-MiniLM-L6-v2", 0.045, 0.055), ("intfloat/e5-small-v2", 0.01, 0.016)],
)
def test_a_retriever_gets_about_the_temperature_that_it_was_trained_at(name, low, high):
    facts = facts_of(load_encoder(ModelSettings(name=name), torch.device("cpu")))
    assert low <= resolved(facts, 1000, 1000).train.temperature <= high


def test_where_dev_is_right_from_the_start_the_trained_model_is_kept(model, tmp_path):
    pairs = [{"query": f"{text} {text}", "positive": text} for text in sentences(20, longest=12)]
    data = write_jsonl(tmp_path / "pairs.jsonl", pairs)
    status = api.status(train(tmp_path / "run", data=data, model=model, settings={"train.steps": 12, "train.lr": 1e-6}))
    assert len({refresh["metrics"]["nDCG@10"] for refresh in status["refreshes"]}) == 1
    assert (status["best"]["step"], status["best"]["approximate"]) == (12, False)


@pytest.mark.parametrize(
    ("settings", "gpus", "alone"),
    [({}, [], 8), ({"mining.lag": 1}, [], 0), ({"machine.trainer_ranks": 2}, [], 0), ({}, ["0"], 0)],
)
def test_cores_are_lent_only_where_no_result_depends_on_them(settings, gpus, alone):
    assert [share.num_threads_alone for share in share_out(settings_from(settings), gpus, 8).values()] == [alone] * 2


def test_cores_are_borrowed_from_an_idle_peer_which_waits_to_have_them_back(tmp_path, monkeypatch):
    run, own = Run(tmp_path), torch.get_num_threads()
    run.create()
    monkeypatch.setenv(CORES_VARIABLE, str(own + 1))
    monkeypatch.setattr("ance.shared.service.lending._POLL_SECONDS", -1)
    ours, theirs = (Lending(Service(run, name)) for name in ("trainer", "inferencer"))

    def borrowed():
        ours.take_what_is_free()
        return torch.get_num_threads() - own

    assert borrowed() == 1  # the peer is not running
    with run.locked("inferencer"):
        assert borrowed() == 0
        with theirs.lent():
            assert borrowed() == 1
            threading.Timer(0.2, ours.give_back).start()
        assert not is_held(run.lock("trainer-borrowing"))
    torch.set_num_threads(own)
