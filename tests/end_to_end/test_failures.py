"""Real services, killed, starved and lied to."""

import os
import random
import re
import shutil
import signal
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from soak import LAGGED, is_gone, outcome, run_with_kills, services_of, weights
from toys import ANCE, QUICK, ance, cli, finish, flags, read_jsonl, start, train, wait_for

from ance import api
from ance.api.supervisor import loop as supervisor
from ance.inferencer.search import shards
from ance.shared.errors import CrashLoop
from ance.shared.model.encoder import Encoder
from ance.shared.storage.publish import Published
from ance.trainer.optimizer import Optimizer


@pytest.fixture(scope="module")
def arguments(data, model):
    return ["--data", data, "--model", model, *flags(LAGGED)]


@pytest.fixture(scope="module")
def calm(tmp_path_factory, arguments):
    run = tmp_path_factory.mktemp("calm") / "run"
    ance("run", run, *arguments)
    return run


def harm(path):
    contents = bytearray(path.read_bytes())
    contents[-5] ^= 1
    path.write_bytes(contents)


def events(run, service, name):
    path = run / f"logs/{service}.jsonl"
    return [event for event in read_jsonl(path) if event["event"] == name] if path.exists() else []


def is_waiting(run, service="trainer"):
    return wait_for(lambda: "publish" in (api.status(run)[service].get("waiting") or ""))


def test_a_lag_is_kept_exactly_and_old_folders_are_pruned(calm):
    refreshes = api.status(calm)["refreshes"]
    assert [refresh["source_step"] for refresh in refreshes] == list(range(0, 161, 10))
    assert [refresh["adopted_at_step"] for refresh in refreshes] == [None, *range(20, 160, 10), None, None]
    assert sorted(int(path.name[5:]) for path in calm.glob("checkpoints/*")) == [120, 130, 140, 150, 160]
    assert sorted(int(path.name[4:]) for path in calm.glob("negatives/*")) == [11, 12, 13, 14, 15]
    assert {int(path.name[5:]) for path in calm.glob("best/step-*")} == {0, api.status(calm)["best"]["step"], 160}
    assert not list(calm.glob("work/*"))


def test_the_final_scores_come_from_the_plain_path(calm, data):
    status = api.status(calm)
    assert not status["best"]["approximate"] and not status["refreshes"][0]["approximate"]
    assert api.evaluate(data, calm, split="dev") == pytest.approx(status["best"]["metrics"], abs=1e-4)


def test_kills_change_no_bit(calm, arguments, tmp_path):
    kills = run_with_kills(tmp_path / "run", arguments, 5, random.Random(1))
    assert sum(count for who, count in kills.items() if "prepare" not in who) >= 3
    assert outcome(tmp_path / "run") == outcome(calm)


def test_damaged_folders_are_named_and_the_run_ends_the_same(calm, arguments, tmp_path):
    run = shutil.copytree(calm, tmp_path / "run")
    (run / "checkpoints/step-160/optimizer.safetensors").write_bytes(b"")
    harm(run / "checkpoints/step-150/model.safetensors")
    harm(run / "negatives/gen-13/rows.npy")
    _, err = ance("run", run, *arguments)
    assert all(f"{name} is damaged" in err for name in ("step-160", "step-150", "gen-13"))
    assert events(run, "trainer", "resumed")[-1]["step"] == 140
    assert weights(run) == weights(calm)
    assert api.status(run)["state"] == "finished"


def test_a_checkpoint_damaged_under_a_waiting_trainer_is_rolled_back(calm, arguments, tmp_path):
    run = tmp_path / "run"
    trainer = start("trainer", run, *arguments)
    wait_for(lambda: (run / "checkpoints/step-20").exists())
    harm(run / "checkpoints/step-10/model.safetensors")
    inferencer = start("inferencer", run)
    assert "step-10 is damaged" in finish(trainer)[1]
    finish(inferencer)
    assert weights(run) == weights(calm)


def test_negatives_of_a_rolled_back_checkpoint_are_void(copy_of_finished):
    run = copy_of_finished
    newest = [refresh for refresh in api.status(run)["refreshes"] if refresh["generation"]][-1]
    for path in run.glob("checkpoints/step-*"):
        if int(path.name[5:]) >= newest["source_step"]:
            harm(path / "model.safetensors")
    num_adoptions = len(events(run, "trainer", "adopted"))
    train(run)
    assert newest["generation"] not in [
        event["generation"] for event in events(run, "trainer", "adopted")[num_adoptions:]
    ]
    assert newest["generation"] not in [refresh["generation"] for refresh in api.status(run)["refreshes"]]
    assert api.status(run)["state"] == "finished"


def test_raising_the_steps_extends_a_finished_run(calm, tmp_path):
    run = shutil.copytree(calm, tmp_path / "run")
    ance("run", run, "--set", "train.steps=180")
    status = api.status(run)
    assert (status["state"], status["step"]) == ("finished", 180)
    assert weights(run, 160) == weights(calm) != weights(run)
    assert [refresh["adopted_at_step"] for refresh in status["refreshes"][-4:]] == [160, 170, None, None]
    assert [event["step"] for event in events(run, "steps", "step")] == list(range(1, 181))


def test_a_lone_trainer_waits_refuses_a_twin_shows_a_hang_and_saves_on_sigterm(prepare):
    run = prepare(train__steps=100, mining__max_staleness=7, machine__hung_after=1)
    trainer = start("trainer", run)
    is_waiting(run)
    time.sleep(1.6)
    status = api.status(run)
    assert (status["step"], status["trainer"]["healthy"], status["trainer"]["pid"]) == (18, True, trainer.pid)
    assert "inferencer is not running" in status["problems"][0]
    assert "Another trainer" in ance("trainer", run, expect=2)[1]
    trainer.send_signal(signal.SIGSTOP)
    wait_for(lambda: api.status(run)["trainer"]["hung"])
    assert "trainer is hung" in ance("health", run, "trainer", expect=1)[0]
    trainer.send_signal(signal.SIGCONT)
    trainer.terminate()
    finish(trainer, timeout=10)
    assert (api.status(run)["state"], api.status(run)["step"]) == ("stopped", 18)


def test_a_directory_that_vanishes_for_a_moment_harms_nothing(calm, arguments, tmp_path):
    run = tmp_path / "run"
    process = start("run", run, *arguments)
    for step in (30, 70, 110):
        wait_for(lambda step=step: (run / f"checkpoints/step-{step}").exists())
        run.rename(tmp_path / "away")
        time.sleep(0.7)
        assert not run.exists()
        (tmp_path / "away").rename(run)
    finish(process)
    assert outcome(run) == outcome(calm)


def test_a_full_disk_stops_the_run_and_harms_nothing(calm, arguments, tmp_path):
    run = tmp_path / "run"
    cli("prepare", run, *arguments)
    cramped = ["bash", "-c", 'ulimit -f 150; exec "$@"', "-", *ANCE]  # room for the model, not for the optimiser
    _, err = finish(start("run", run, command=cramped), expect=2)
    assert "The disk is full" in err and "step-10. It needs 0.3 MB" in err and "Starting it again" not in err
    assert [path.name for path in run.glob("checkpoints/*")] == ["step-0"]
    assert api.status(run)["state"] == "failed"
    rest = float(re.search(r"The rest of the run needs about ([\d.]+) MB", err)[1]) * 1e6
    assert 1 <= rest / sum(path.stat().st_size for path in calm.glob("[cnb]*/*/*")) < 2
    train(run)
    assert weights(run) == weights(calm)


def test_a_refresh_resumes_from_its_finished_shards(prepare, monkeypatch):
    run = prepare(mining__source="bm25", mining__shard_size=50, mining__precision="exact")
    api.trainer(run)
    whole = shutil.copytree(run, run.with_name("whole"))
    api.inferencer(whole)
    scan, scanned = shards.scan, []

    def scan_until_the_fifth(vectors, rows, *rest):
        scanned.append(rows[0])
        if len(scanned) == 5:
            raise RuntimeError("the power went")
        scan(vectors, rows, *rest)

    monkeypatch.setattr(shards, "scan", scan_until_the_fifth)
    with pytest.raises(RuntimeError, match="power"):
        api.inferencer(run)
    api.inferencer(run)
    assert scanned[:8] == [0, 50, 100, 150, 200, 200, 250, 301]
    assert outcome(run) == outcome(whole)


def test_weights_that_are_not_finite_are_never_published(prepare, monkeypatch):
    run, update = prepare(mining__source="bm25"), Optimizer.step

    def poison(optimizer, step):
        norm = update(optimizer, step)
        if step == 19:
            next(iter(optimizer._parameters.values())).data[1] = np.inf  # a word that no text has
        return norm

    monkeypatch.setattr(Optimizer, "step", poison)
    with pytest.raises(api.UserError, match="weights of step 20 are not finite"):
        api.trainer(run)
    assert sorted(path.name for path in run.glob("checkpoints/*")) == ["step-0", "step-10"]


def test_a_diverging_run_ends_with_2_and_publishes_only_finite_numbers(data, model, tmp_path):
    settings = QUICK | {"train.lr": 1e30, "train.steps": 200}
    assert "diverged" in ance("run", tmp_path, "--data", data, "--model", model, *flags(settings), expect=2)[1]
    assert all(
        torch.isfinite(t).all() for path in tmp_path.rglob("model.safetensors") for t in load_file(path).values()
    )
    assert not list(tmp_path.glob("negatives/gen-*"))


def test_the_supervisor_backs_off_and_gives_up(prepare, monkeypatch, tmp_path, caplog):
    run = prepare()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/torch.py").write_text("raise RuntimeError('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=os.pathsep)
    monkeypatch.setattr(supervisor, "FIRST_BACK_OFF", 0.1)
    with pytest.raises(CrashLoop, match="5 times in a row"):
        api.run(run)
    assert all(f"Starting it again in {delay} s" in caplog.text for delay in (0.1, 0.2, 0.4, 0.8))
    assert "a broken installation" in api.status(run)["problems"][0]


def test_no_service_outlives_its_supervisor(prepare):
    run = prepare(train__steps=5000)
    process = start("run", run)
    wait_for(lambda: (run / "checkpoints/step-0").exists())
    services = services_of(process)
    process.kill()
    process.communicate()
    assert len(services) == 2
    wait_for(lambda: all(is_gone(service) for _, service in services), timeout=5)
    assert wait_for(lambda: "trainer was killed" in str(api.status(run)["problems"]), timeout=5)
    assert Published.open(run / "checkpoints/step-0").verify()


def test_a_trainer_out_of_memory_goes_on_in_smaller_chunks_and_remembers(prepare, monkeypatch):
    run, forward, sizes = prepare(mining__source="bm25", train__token_budget=1000), Encoder.forward, []

    def cramped(encoder, tokens, *rest):
        sizes.append(len(tokens.values))
        if sizes[-1] > 130:
            raise torch.OutOfMemoryError
        return forward(encoder, tokens, *rest)

    monkeypatch.setattr(Encoder, "forward", cramped)
    api.trainer(run)
    assert max(sizes) > 130
    sizes.clear()
    api.trainer(run, settings={"train.steps": 45})
    assert max(sizes) <= 125 and api.status(run)["step"] == 45
