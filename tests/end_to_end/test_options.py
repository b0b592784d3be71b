"""Every option takes effect or is refused."""

import os

import pytest
import torch
import typer
from toys import ance, cli

from ance import api
from ance.scripts.cli import app

OPTIONS = [
    (name, option.opts[0])
    for name, command in typer.main.get_command(app).commands.items()
    for option in command.params
    if option.param_type_name == "option" and not option.is_flag
]
REPEATABLE = {"--set", "--column", ("eval", "--data")}


def test_no_option_of_any_command_is_dropped_when_repeated():
    assert len(OPTIONS) > 50
    for command, option in OPTIONS:
        if REPEATABLE.isdisjoint({option, (command, option)}):
            assert f"{option} is given 2 times" in cli(command, option, "1", option, "2", expect=2)[1]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("prepare NEW --data RUN --model MODEL --corpus DATA/corpus.jsonl", "data.corpus"),
        ("prepare NEW --data RUN --model MODEL --set data.dev=DATA/qrels/test.tsv", "data.dev"),
        ("run NEW --data RUN --model MODEL --set data.test=DATA/qrels/dev.tsv", "data.test"),
        ("eval --data RUN --model bm25 --qrels DATA/qrels/dev.tsv", "data.qrels"),
        ("eval --data RUN --model bm25 --set data.min_grade=2", "data.min_grade"),
        ("prepare NEW --data DATA --model MODEL --set data.path=RUN", "data.path"),
        ("prepare NEW --data DATA --model MODEL --set model.blocks=2", "model.blocks"),
        ("prepare NEW --data DATA --model MODEL --set train.mw_weight=2", "train.mw_weight"),
        ("prepare NEW --data DATA --model MODEL --set denoise.drop_above=0.1", "denoise.drop_above"),
        ("prepare NEW --data DATA --model MODEL --set mining.source=bm25 --set mining.partial=0.1", "mining.partial"),
        (
            "prepare NEW --data DATA --model MODEL --set mining.lag=2 --set mining.max_staleness=3",
            "mining.max_staleness",
        ),
        ("run RUN --dry-run --set train.lr=0.5", "train.lr"),
        ("eval --data DATA --model bm25 --set data.dev=DATA/qrels/dev.tsv", "data.dev"),
        ("eval --data DATA --model MODEL --set train.lr=1", "train.lr"),
        ("eval --data DATA --model MODEL --set data.bm25=pyserini", "data.bm25"),
        ("eval --data DATA --model bm25 --set model.pooling=cls", "model.pooling"),
        ("eval --qrels DATA/qrels/dev.tsv --run-file TREC --split dev", "--split"),
        ("encode --model MODEL --input DATA/corpus.jsonl --out NEW --set mining.precision=exact", "mining.precision"),
        ("mine --model MODEL --data DATA --out NEW --set denoise.shared_words=true", "denoise.shared_words"),
        ("mine --model MODEL --data DATA --out NEW --negatives 3 --set mining.depth=5", "mining.depth"),
        ("report RUN --out NEW --port 1", "--serve"),
        ("review RUN --verdicts --limit 3", "--verdicts"),
        ("review RUN --submit TREC --out NEW", "--submit"),
    ],
)
def test_an_option_without_effect_is_refused(line, named, finished, data, model, tmp_path):
    (tmp_path / "run.txt").write_text("q480 Q0 d1 1 1.0 x\n")
    places = {"NEW": tmp_path / "new", "RUN": finished, "DATA": data, "MODEL": model, "TREC": tmp_path / "run.txt"}
    for name, path in places.items():
        line = line.replace(name, str(path))
    assert named in cli(*line.split(), expect=2)[1] and not (tmp_path / "new").exists()


def test_a_run_that_shares_another_s_data_takes_no_other_when_resumed(prepare, finished, data):
    with pytest.raises(api.UserError, match=r"data\.corpus"):
        api.prepare(prepare(data=finished), corpus=data / "corpus.jsonl")


def test_a_setting_that_replaces_an_earlier_one_says_so(data):
    err = cli("eval", "--data", data, "--model", "bm25", "--set", "data.min_grade=2", "--set", "data.min_grade=1")[1]
    assert "replaces the earlier data.min_grade=2" in err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can use no GPU")
def test_gpus_that_torch_cannot_use_are_refused_unless_the_cpu_is_asked_for(
    data, model, prepare, tmp_path, monkeypatch
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0; echo 1")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    err = ance("run", tmp_path / "new", "--data", data, "--model", model, expect=2)[1]
    assert "torch cannot use GPU" in err and "Install" in err and not (tmp_path / "new").exists()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    api.trainer(run := prepare(mining__source="bm25"))
    assert api.status(run)["step"] == 40


@pytest.mark.parametrize(
    ("failing", "error", "cure"),
    [
        ("cuda.init", "The NVIDIA driver on your system is too old", "580"),
        ("ones", "no kernel image is available", "12.6"),
    ],
)
def test_an_old_driver_and_an_old_card_get_their_own_cures(failing, error, cure, prepare, monkeypatch):
    from ance.shared.devices import device

    def fail(*_, **__):
        raise RuntimeError(error)

    run = prepare()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(device, "_why_no_gpu", device._why_no_gpu.__wrapped__)
    for name in ("backends.cuda.is_built", "cuda.init", "cuda.set_device", "cuda.device_count", "cuda.get_device_name"):
        monkeypatch.setattr(f"torch.{name}", lambda *_: 1)
    monkeypatch.setattr(f"torch.{failing}", fail)
    with pytest.raises(api.UserError, match=cure):
        api.inferencer(run)
