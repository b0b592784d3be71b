"""Reading, checking and refusing data and settings."""

import gzip
import logging
import shutil

import bm25s
import numpy as np
import pytest
import Stemmer
from toys import cli, make_model, read_jsonl, write_beir

from ance import api
from ance.api.inputs import open_dataset
from ance.shared.data.bm25.engine import Request
from ance.shared.data.bm25.in_memory import K1, B
from ance.shared.data.bm25.search import search_bm25
from ance.shared.data.building.purpose import Purpose
from ance.shared.run.directory import Run
from ance.shared.run.prepared import Prepared
from ance.shared.settings.schema import DataSettings


def dataset(folder):
    return open_dataset(DataSettings(path=str(folder)), Purpose.to_search())


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.parent.name not in ("status", "logs", ".ance-locks")
    }


def test_ids_are_text_and_only_present_positive_judgments_count(tmp_path, caplog):
    caplog.set_level(logging.INFO, "ance")
    rows = [("1", "007", 1), ("1", "7", 0), ("1", "gone", 2), ("nobody", "7", 1), ("2", "D7", 0)]
    found = dataset(write_beir(tmp_path, {"007": "a", "7": "b", "D7": "c"}, {"1": "x", "2": "y"}, {"train": rows}))
    train = found.split("train")
    assert list(found.corpus.ids) == ["007", "7", "D7"]
    assert (list(train.ids), train.positives.values.tolist(), train.verified.values.tolist()) == (["1"], [0], [1])
    assert train.qrels == {"1": {"007": 1, "7": 0, "gone": 2}}
    for note in (
        "judgments of missing passages: 1",
        "missing or empty, dropped: 1 (nobody)",
        "without a positive, dropped: 1",
    ):
        assert note in caplog.text


def test_gzipped_files_read_the_same(data, tmp_path):
    shutil.copytree(data, tmp_path / "packed")
    for path in [path for path in (tmp_path / "packed").rglob("*") if path.is_file()]:
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert api.evaluate(tmp_path / "packed", "bm25") == api.evaluate(data, "bm25")


def test_dev_queries_are_held_out_of_training_not_taken_from_test(prepare, data, tmp_path):
    shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("dev.tsv"))
    prepared = Prepared.open(Run(prepare(data=tmp_path / "data")))
    assert len(prepared.dev) == 48
    assert set(prepared.dev.texts).isdisjoint(prepared.train.texts)
    assert {*prepared.dev.ids, *prepared.train.ids} == {f"q{number}" for number in range(480)}


def test_generation_0_is_bm25_without_the_positives(prepare, data):
    corpus, queries = read_jsonl(data / "corpus.jsonl"), read_jsonl(data / "queries.jsonl")
    oracle = bm25s.BM25(k1=K1, b=B)
    options = {"stemmer": Stemmer.Stemmer("english"), "return_ids": False, "show_progress": False}
    oracle.index(bm25s.tokenize([passage["text"] for passage in corpus], **options), show_progress=False)
    listed = list(api.negatives(prepare(), 0))
    assert not {"d0", "copy-of-d0"} & set(listed[0]["negative_ids"])
    assert "echo-of-q1" not in listed[1]["negative_ids"]
    for number in range(4, 60):
        scores = np.delete(oracle.get_scores(bm25s.tokenize(queries[number]["text"], **options)[0]), number)
        np.testing.assert_allclose(listed[number]["scores"], -np.sort(-scores[scores > 0])[:20], atol=1e-4)


@pytest.mark.parametrize("engine", ["bm25s", "tantivy"])
def test_bm25_finds_text_without_spaces(engine, tmp_path):
    corpus = {"a": "北京是中国的首都。", "b": "上海是一个港口城市。", "c": "東京タワーは高い"}
    found = dataset(
        write_beir(tmp_path, corpus, {"1": "港口在哪里", "2": "タワー"}, {"test": [("1", "b", 1), ("2", "c", 1)]})
    )
    assert search_bm25(found, engine, [Request("test", 2)])[0].rows.tolist() == [[1, -1], [2, -1]]


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("corpus.jsonl", b'{"_id": "x", "text": "cut', "corpus.jsonl, line 303: not valid JSON"),
        ("corpus.jsonl", b'{"_id": "d1", "text": "other"}', "line 303: the passage id 'd1' already"),
        ("corpus.jsonl", b'{"_id": "x"}', "line 303: cannot tell which column is the text"),
        ("queries.jsonl", b'{"_id": "x", "text": "caf\0"}', "line 601: this is not utf-8"),
        ("qrels/dev.tsv", b"q1\td1\tsort of", 'dev.tsv, line 62: "sort of" is not a label'),
        ("qrels/dev.tsv", b"q1\td1", "dev.tsv, line 62: 2 fields"),
    ],
)
def test_a_broken_line_is_named(file, line, message, prepare, data, tmp_path):
    broken = shutil.copytree(data, tmp_path / "data")
    with (broken / file).open("ab") as handle:
        handle.write(line + b"\n")
    with pytest.raises(api.UserError, match=message):
        prepare(data=broken)
    assert not Run(tmp_path / "run").is_prepared
    assert Run(prepare()).is_prepared


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "train.stpes=5"], "Did you mean train.steps?"),
        (["--set", "train.steps=many"], "train.steps cannot be 'many'"),
        (["--set", "train.steps"], "KEY=VALUE"),
        (["--preset", "none"], "no preset 'none'"),
        (["--config", "missing.toml"], "Cannot read missing.toml"),
        (["--data", "nowhere"], "nowhere"),
        (["--model", "./no/such/model"], "Cannot find the model"),
        (["--set", "model.passage_tokens=500"], "at most 64 tokens"),
        (["--set", "train.steps=10", "--set", "train.warm_start_steps=10"], "Raise train.steps"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(arguments, message, data, model, tmp_path):
    inputs = [part for pair in (("--data", data), ("--model", model)) if pair[0] not in arguments for part in pair]
    command = "run" if "--data" in arguments else "prepare"  # one refusal comes through the supervisor
    out, err = cli(command, tmp_path / "run", *inputs, *arguments, expect=2)
    assert message in err.splitlines()[-1]
    assert (out, err.count("ance: "), "Traceback" in err) == ("", 1, False)
    assert not list(tmp_path.iterdir())


def test_a_run_refuses_other_settings_data_or_model_and_is_left_alone(prepare, data, tmp_path):
    run = prepare()
    before = contents(run)
    other = shutil.copytree(data, tmp_path / "other")
    (other / "corpus.jsonl").write_text((other / "corpus.jsonl").read_text().replace("bap", "bar"))
    attempts = [({"train__lr": 1}, "made with train.lr=0.003"), ({"train__steps": 30}, "cannot be lowered")]
    attempts += [({"data": other}, "other data"), ({"model": make_model(tmp_path / "m", "electra")}, "another model")]
    for change, message in attempts:
        with pytest.raises(api.UserError, match=message):
            prepare(**change)
    assert contents(run) == before


def test_data_may_move(prepare, data, tmp_path):
    prepare()
    moved = shutil.copytree(data, tmp_path / "moved")
    assert Run(prepare(data=moved)).settings().data.path == str(moved)


def test_a_folder_of_other_files_is_not_taken_over(prepare, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.toml").write_text("mine = 1")
    with pytest.raises(api.UserError, match="not a run"):
        prepare()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["config.toml"]


def test_prepare_makes_a_damaged_part_again(prepare):
    run = prepare()
    tokens = run / "data/tokens/passages.npy"
    whole = tokens.read_bytes()
    tokens.write_bytes(whole[:200])
    with pytest.raises(api.UserError, match="ance prepare"):
        Prepared.open(Run(run))
    api.prepare(run)
    assert tokens.read_bytes() == whole
