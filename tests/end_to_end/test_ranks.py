"""Several processes for each service, on gloo."""

import shutil
import sys
from pathlib import Path

import torch
from soak import outcome, services_of
from toys import ance, finish, read_jsonl, start, train, wait_for

from ance import api

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
ON_CPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_two_ranks_have_the_gradient_of_one_with_and_without_caching(prepare):
    settings = {"train__precision": "fp32", "train__batch_size": 15, "train__negatives": 2, "model__passage_tokens": 7}
    losses = {"single": "infonce", "late": "infonce+mw", "maxp": "mw"}
    runs = [prepare(kind, train__loss=loss, model__scoring=kind, **settings) for kind, loss in losses.items()]
    for command in ([sys.executable], TORCHRUN):
        finish(start(Path(__file__).with_name("rank_gradients.py"), *runs, command=command))
    for run in runs:
        expected = torch.load(run / "1-0.pt")[0]
        assert expected.norm() > 0.1
        for name in ("1-0", "2-0", "2-1"):
            for gradient in torch.load(run / f"{name}.pt"):
                torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-4)


def test_two_inferencer_ranks_under_torchrun_publish_what_one_does(prepare):
    one = prepare("one", mining__lag=1, mining__shard_size=70, train__steps=30)
    two = shutil.copytree(one, one.with_name("two"))
    inferencer = start("-m", "ance.scripts", "inferencer", two, command=TORCHRUN)
    train(one)
    api.trainer(two)
    finish(inferencer)
    for name in ("rows", "scores", "positive_scores"):
        assert (one / f"negatives/gen-1/{name}.npy").read_bytes() == (two / f"negatives/gen-1/{name}.npy").read_bytes()
    assert outcome(one) == outcome(two)


def test_killing_one_rank_recovers_to_the_bit_and_a_run_resumes_on_fewer_ranks(prepare):
    calm = prepare("calm", mining__lag=1, train__steps=80, train__dropout=0.1, machine__trainer_ranks=3)
    killed = shutil.copytree(calm, calm.with_name("killed"))
    ance("run", calm, env=ON_CPU)
    supervisor = start("run", killed, env=ON_CPU)
    wait_for(lambda: (killed / "checkpoints/step-30").exists())
    [process for name, process in services_of(supervisor) if name == "trainer"][-1].kill()
    assert "Starting it again" in finish(supervisor)[1]
    assert outcome(killed) == outcome(calm)
    train(killed, settings={"train.steps": 90})
    assert (api.status(killed)["state"], api.status(killed)["step"]) == ("finished", 90)


def test_ranks_under_torchrun_wait_together_and_save_on_sigterm(prepare):
    run = prepare(mining__max_staleness=3)
    trainer = start("-m", "ance.scripts", "trainer", run, command=TORCHRUN)
    wait_for(lambda: (run / "checkpoints/step-14").exists())
    inferencer = start("inferencer", run)
    wait_for(lambda: (run / "checkpoints/step-20").exists())
    inferencer.terminate()
    finish(inferencer, timeout=10)
    trainer.terminate()
    trainer.communicate(timeout=20)
    status = api.status(run)
    assert status["trainer"]["exited"] and "error" not in status["trainer"]
    assert status["step"] == read_jsonl(run / "logs/steps.jsonl")[-1]["step"]
