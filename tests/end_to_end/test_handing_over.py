"""Taking results to other tools, and from one experiment to the next."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from datasets import load_dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from test_formats import read
from toys import cli, make_model, sentences, train, write_beir

from ance import api
from ance.scripts.dashboard.command import write_report
from ance.shared.data.bm25 import lucene
from ance.shared.run.directory import Run
from ance.shared.settings.schema import TrainSettings
from ance.trainer.lamb import Lamb
from ance.trainer.optimizer import learning_rate


@pytest.fixture
def pyserini():
    try:
        lucene.check_installation()
    except api.UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def test_mined_negatives_train_a_step_in_sentence_transformers(data, model, tmp_path):
    cli("mine", "--model", model, "--data", data, "--out", tmp_path / "mined.jsonl", "--negatives", 3)
    rows = load_dataset("json", data_files=str(tmp_path / "mined.jsonl"), split="train", cache_dir=str(tmp_path))
    assert (len(rows), rows.column_names) == (510, ["query", "positive", "negative_1", "negative_2", "negative_3"])
    theirs = SentenceTransformer(str(model), device="cpu")
    scores = theirs.similarity(
        theirs.encode(rows[9]["query"]), theirs.encode([rows[9][f"negative_{n}"] for n in (1, 2, 3)])
    )[0]
    assert scores[0] >= scores[1] >= scores[2]
    arguments = SentenceTransformerTrainingArguments(
        str(tmp_path), max_steps=1, use_cpu=True, save_strategy="no", report_to="none"
    )
    loss = MultipleNegativesRankingLoss(theirs)
    assert 0 < SentenceTransformerTrainer(theirs, arguments, rows, loss=loss).train().training_loss < 10


def test_every_mined_format_reads_back_the_same(data, model, tmp_path):
    found = []
    for name in ("sentence-transformers", "flagembedding", "tevatron"):
        api.mine(tmp_path / f"{name}.jsonl", data=data, model=model, format=name, negatives=2)
        found.append(read(tmp_path / f"{name}.jsonl"))
    assert found[0] == found[1] == found[2]
    assert all(negatives and not positives & negatives for positives, negatives in found[0].values())


def test_a_saved_trec_run_scores_the_same_and_several_data_sets_make_a_table(data, finished, tmp_path):
    direct = api.evaluate(data, "bm25", save_run=tmp_path / "run.txt")
    again = json.loads(cli("eval", "--qrels", data / "qrels/test.tsv", "--run-file", tmp_path / "run.txt", "--json")[0])
    assert again == pytest.approx(direct, abs=1e-9)
    lines = cli("eval", "--model", "bm25", "--data", data, "--data", finished)[0].splitlines()
    assert [line.split()[1] for line in lines[1:]] == [f"{direct['nDCG@10']:.4f}"] * 3


def test_the_model_card_has_the_scores_and_no_path(finished, tmp_path):
    card, status = (api.export(finished, tmp_path / "out") / "README.md").read_text(), api.status(finished)
    assert f"| This model | {status['best']['metrics']['nDCG@10']:.3f} |" in card
    assert "480 train queries" in card and "steps = 300" in card
    assert str(finished.parents[1]) not in card


def test_a_second_experiment_reuses_the_data_and_starts_from_the_first(finished, prepare):
    second = prepare(data=finished, model=finished / "checkpoints/step-300")
    for name in ("texts/corpus.texts.npy", "tokens/passages.npy", "bm25/rows.npy"):
        assert (second / "data" / name).samefile(finished / "data" / name)
    assert (second / "data/model/model.safetensors").read_bytes() == (
        finished / "checkpoints/step-300/model.safetensors"
    ).read_bytes()
    shorter = prepare("shorter", data=finished, model=finished, model__passage_tokens=5)
    assert np.diff(np.load(shorter / "data/tokens/passages.offsets.npy")).max() == 5


def test_a_dry_run_estimates_and_writes_nothing(data, model, finished, tmp_path):
    out, _ = cli("run", tmp_path / "run", "--data", data, "--model", model, "--dry-run")
    assert "one refresh" in out and not (tmp_path / "run").exists()
    found = api.estimate(config=finished / "config.toml")
    assert 0.5 < found["disk"] / sum(path.stat().st_size for path in finished.rglob("*")) < 3


def test_patience_ends_a_run_that_no_longer_gains(prepare):
    run = prepare(train__patience=2, train__lr=1e-12, train__steps=500, mining__lag=0, mining__precision="exact")
    train(run)
    assert (api.status(run)["state"], api.status(run)["step"]) == ("finished", 50)
    train(run, settings={"train.steps": 500})
    assert api.status(run)["step"] == 50


@pytest.mark.parametrize(
    ("preset", "kind"), [("ance-passage", "roberta"), ("ance-doc", "roberta"), ("ance-openqa", "bert")]
)
def test_the_paper_s_presets_run_and_export(preset, kind, data, tmp_path):
    toy = {"train.steps": 12, "train.lr_warmup_steps": 2, "train.checkpoint_every": 4, "data.bm25": "bm25s"}
    toy |= {"model.passage_tokens": 32, "model.query_tokens": 8, "train.lr": 0.01}
    train(tmp_path / "run", preset=preset, data=data, model=make_model(tmp_path / "model", kind), settings=toy)
    out = api.export(tmp_path / "run", tmp_path / "out", last=True)
    ours, theirs, texts = (
        api.load(out),
        SentenceTransformer(str(out), device="cpu"),
        [text.upper() for text in sentences(9, longest=5)],
    )
    queries, passages = ours.encode(texts, "query"), ours.encode(texts)
    np.testing.assert_allclose(queries, theirs.encode_query(texts), atol=1e-4)
    np.testing.assert_allclose(passages, theirs.encode_document(texts), atol=1e-4)
    assert (passages.shape[1], np.allclose(queries, passages)) == (
        (32, False) if preset == "ance-openqa" else (768, True)
    )
    assert theirs.similarity_fn_name == "dot"


def test_lamb_follows_its_formula():
    rng = np.random.default_rng(0)
    expected, mean, square = rng.normal(size=5), 0, 0
    weight = torch.tensor(expected, requires_grad=True)
    optimizer = Lamb([{"params": [weight], "lr": 0.1, "weight_decay": 0.01}])
    for step, gradient in enumerate(rng.normal(size=(4, 5)), 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        update = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-6) + 0.01 * expected
        expected = expected - 0.1 * np.linalg.norm(expected) / np.linalg.norm(update) * update
        weight.grad = torch.tensor(gradient)
        optimizer.step()
    np.testing.assert_allclose(weight.detach(), expected)


def test_a_warm_start_can_have_its_own_rate():
    settings = TrainSettings(steps=100, lr=1, warm_start_lr=50, warm_start_steps=20, lr_warmup_steps=10)
    assert [learning_rate(settings, step) for step in (9, 15, 20, 30, 65)] == [50, 25, 0.1, 1, 0.5]


@pytest.mark.hub
def test_e5_gets_its_prefixes_and_its_export_keeps_them(data, tmp_path):
    name, texts = "intfloat/e5-small-v2", ["how tall is a giraffe"]
    api.prepare(tmp_path / "run", data=data, model=name)
    original, saved = SentenceTransformer(name), SentenceTransformer(str(tmp_path / "run/data/model"))
    np.testing.assert_allclose(saved.encode_query(texts), original.encode([f"query: {texts[0]}"]), atol=1e-5)
    np.testing.assert_allclose(api.load(name).encode(texts), original.encode([f"passage: {texts[0]}"]), atol=1e-5)


def test_pyserini_mines_generation_0_in_chinese_too(pyserini, prepare, tmp_path):
    corpus = {"a": "北京是中国的首都。", "b": "上海是一个港口城市。", "c": "青岛也有港口。", "d": ""}
    qrels = {"train": [("1", "b", 1)], "dev": [("2", "a", 1)]}
    run = prepare(
        data=write_beir(tmp_path / "zh", corpus, {"1": "港口在哪里", "2": "首都"}, qrels), data__bm25="pyserini"
    )
    assert [row["negative_ids"] for row in api.negatives(run)] == [["c"]]
    assert api.status(run)["bm25"]["nDCG@10"] == 1


def test_pyserini_s_searcher_answers_from_an_exported_index(pyserini, finished, tmp_path):
    out = api.export(finished, tmp_path / "out", index=True)
    program = f"""
from pyserini.encode import AutoQueryEncoder
from pyserini.search.faiss import FaissSearcher
encoder = AutoQueryEncoder({str(out)!r}, pooling="mean", l2_norm=True)
print(*(hit.docid for hit in FaissSearcher({str(out / "index")!r}, encoder).search("bap fip gos", 5)))
"""
    found = subprocess.check_output(
        [sys.executable, "-P", "-c", program], env=os.environ | {"OPENAI_API_KEY": "x"}, text=True
    )
    assert found.splitlines()[-1].split() == [hit.id for hit in api.search(out, "bap fip gos", k=5)]


@pytest.mark.parametrize(("version", "message"), [(None, "there is none"), ("17.0.1", "Java 17, too old")])
def test_missing_or_old_java_is_explained(version, message, prepare, tmp_path, monkeypatch):
    pytest.importorskip("pyserini")
    if version:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2")
        (tmp_path / "bin/java").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(api.UserError, match=message):
        prepare(data__bm25="pyserini")


def test_the_same_request_resumes_after_its_sources_have_moved_on(copy_of_finished, prepare, model, tmp_path):
    teacher = shutil.copytree(model, tmp_path / "teacher")
    request = {"model": copy_of_finished, "train__temperature": None, "denoise__teacher": teacher, "train__patience": 3}
    chosen = Run(prepare(**request)).settings().train.temperature
    shutil.rmtree(max(copy_of_finished.glob("best/*")))
    request |= {"denoise__teacher": teacher.rename(tmp_path / "moved"), "train__patience": None}
    settings = Run(prepare(**request)).settings()
    assert (settings.train.temperature, settings.train.patience, settings.denoise.teacher) == (
        chosen,
        None,
        str(tmp_path / "moved"),
    )


def test_an_output_never_replaces_an_input_and_pairs_encode_by_role(model, finished, tmp_path):
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("query,positive\nbap,fip gos\n")
    attempts = [lambda: api.mine(pairs, data=pairs, model=model), lambda: api.encode(model, pairs, pairs)]
    attempts += [lambda: api.evaluate(tmp_path, "bm25", save_run=pairs), lambda: write_report([finished], pairs)]
    for attempt in attempts:
        with pytest.raises(api.UserError, match="Choose"):
            attempt()
    for role, text in (("query", "bap"), ("passage", "fip gos")):
        api.encode(model, pairs, tmp_path / "vectors.npy", role=role)
        np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy"), api.load(model).encode([text], role))
    with pytest.raises(api.UserError, match="no role 'document'"):
        api.load(model).encode(["bap"], "document")
