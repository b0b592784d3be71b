"""Several processes for each service, on gloo."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from soak import freeze, outcome, services_of
from toys import ance, finish, make_cross_encoder, read_jsonl, start, train, wait_for, write_jsonl

from ance import api
from ance.shared.service.lending import GUESTS_VARIABLE
from ance.shared.storage.publish import Published

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
ON_CPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_two_ranks_have_the_gradient_of_one_and_find_their_memory_before_the_first_step(prepare):
    settings = {"train__precision": "fp32", "train__batch_size": 15, "train__negatives": 2, "model__passage_tokens": 7}
    losses = {"single": "infonce", "late": "infonce+mw", "maxp": "mw"}
    runs = [prepare(kind, train__loss=loss, model__scoring=kind, **settings) for kind, loss in losses.items()]
    runs.insert(0, prepare("towers", model__towers=2, mining__source="bm25", train__steps=12, **settings))
    for command in ([sys.executable], TORCHRUN):
        finish(start(Path(__file__).with_name("rank_gradients.py"), *runs, command=command))
    assert api.status(runs[0])["step"] == 12
    assert (
        35
        <= min(json.loads((runs[0] / "choices/trainer.json").read_text()).items(), key=lambda c: c[0] == "format")[1]
        <= 70
    )
    for run in runs:
        expected = torch.load(run / "1-0.pt")[0]
        assert expected.norm() > 0.1
        for name in ("1-0", "2-0", "2-1"):
            for gradient in torch.load(run / f"{name}.pt"):
                torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-4)


@pytest.fixture(scope="module")
def with_answers(data, tmp_path_factory):
    corpus = [passage["text"] for passage in read_jsonl(data / "corpus.jsonl")]
    records = [
        {
            "question": query["text"],
            "answers": corpus[row % 300].split()[:1],
            "positive_ctxs": [{"text": corpus[row % 300]}],
        }
        for row, query in enumerate(read_jsonl(data / "queries.jsonl"))
    ]
    return write_jsonl(tmp_path_factory.mktemp("answers") / "train.jsonl", records)


def test_two_inferencer_ranks_share_all_the_work_and_publish_what_one_does(prepare, with_answers, model, tmp_path):
    """The second is a guest, which works only while the trainer waits."""
    teachers = {"denoise__teacher": model, "denoise__cross_encoder": make_cross_encoder(tmp_path / "cross")}
    settings = {"mining__lag": 1, "mining__shard_size": 40, "train__steps": 30, "denoise__pair_budget": 2500}
    one = prepare("one", data=with_answers, **teachers, **settings)
    two = shutil.copytree(one, one.with_name("two"))
    inferencer = start("-m", "ance.scripts", "inferencer", two, command=TORCHRUN, env={GUESTS_VARIABLE: "1"})
    train(one)
    api.trainer(two)
    finish(inferencer)
    assert Published.open(one / "negatives/gen-1").files == Published.open(two / "negatives/gen-1").files
    assert (one / "negatives/gen-1/weights.npy").exists() and outcome(one) == outcome(two)


def test_torchrun_can_restart_three_ranks(tmp_path):
    command = [*(word.replace("node=2", "node=3") for word in TORCHRUN), "--max-restarts=1"]
    finish(start(Path(__file__).with_name("rank_restarts.py"), tmp_path, command=command), timeout=90)
    assert [(tmp_path / str(rank)).read_text() for rank in range(3)] == ["[0, 1, 2]"] * 3


def test_a_frozen_rank_is_replaced_and_the_run_recovers_to_the_bit_and_resumes_on_fewer_ranks(prepare):
    calm = prepare(
        "calm", mining__lag=1, train__steps=80, train__dropout=0.1, machine__trainer_ranks=3, machine__hung_after=2
    )
    killed = shutil.copytree(calm, calm.with_name("killed"))
    ance("run", calm, env=ON_CPU)
    supervisor = start("run", killed, env=ON_CPU)
    wait_for(lambda: (killed / "checkpoints/step-30").exists())
    freeze([process for name, process in services_of(supervisor) if name == "trainer"][-1])
    assert re.search("The trainer is hung.*Starting it again", finish(supervisor)[1], re.DOTALL)
    assert outcome(killed) == outcome(calm)
    train(killed, settings={"train.steps": 90})
    assert (api.status(killed)["state"], api.status(killed)["step"]) == ("finished", 90)


def test_ranks_under_torchrun_wait_together_and_save_on_sigterm(prepare):
    run = prepare(mining__max_staleness=3)
    trainer = start("-m", "ance.scripts", "trainer", run, command=TORCHRUN)
    wait_for(lambda: (run / "checkpoints/step-13").exists())
    inferencer = start("inferencer", run)
    wait_for(lambda: (run / "checkpoints/step-20").exists())
    inferencer.terminate()
    finish(inferencer, timeout=10)
    trainer.terminate()
    trainer.communicate(timeout=20)
    status = api.status(run)
    assert status["trainer"]["exited"] and "error" not in status["trainer"]
    assert status["step"] == read_jsonl(run / "logs/steps.jsonl")[-1]["step"]
