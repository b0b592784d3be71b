"""What a run, an export and `ance eval` say about a model is true."""

import json
import shutil
from unittest import mock

import pytest
from sentence_transformers import SentenceTransformer
from toys import QUICK, WORDS, cli, read_jsonl, sentences, train, write_beir, write_jsonl

from ance import api
from ance.inferencer import workbench
from ance.inferencer.search import precision
from ance.shared.model.backbones.kernels import has_onednn
from ance.shared.storage.publish import Published

METRIC = "nDCG@10"
IDLE = QUICK | {"train.steps": 12, "train.checkpoint_every": 6, "train.warm_start_steps": 0, "train.lr": 1e-7}


def on_dev(data, model):
    """Without the figures of an export's threshold."""
    return dict(list(api.evaluate(data, model, split="dev").items())[:6])


@pytest.fixture(scope="module")
def retriever(finished, tmp_path_factory):
    return api.export(finished, tmp_path_factory.mktemp("retriever") / "model", index=True)


@pytest.mark.parametrize("changes", [{"model.passage_tokens": 4, "model.projection": 4}, {"model.passage_tokens": 4}])
def test_the_baseline_is_the_untouched_model_and_a_loss_is_called_one(changes, retriever, data, tmp_path):
    source, expected = shutil.copytree(retriever, tmp_path / "source"), on_dev(data, retriever)
    api.prepare(tmp_path / "run", data=data, model=source, settings=IDLE | changes)
    shutil.rmtree(source)
    status = api.status(train(tmp_path / "run"))
    assert status["baseline"]["metrics"] == pytest.approx(expected, abs=1e-4)
    assert status["best"]["metrics"][METRIC] < expected[METRIC] - 0.1
    assert "Nothing beat the starting model" in cli("status", tmp_path / "run")[0]
    out, err = cli("export", tmp_path / "run", tmp_path / "out")
    assert out == f"{tmp_path / 'out'}\n" and "worse than the starting model" in err
    assert f"| The starting model, untouched | {expected[METRIC]:.3f} |" in (tmp_path / "out/README.md").read_text()
    assert f"starting model {expected[METRIC]:.3f}" in (
        cli("report", tmp_path / "run") and (tmp_path / "run/report.html").read_text()
    )


def test_export_says_which_step_it_hands_over(retriever, data, finished, tmp_path):
    status = api.status(finished)
    said = f"step {status['best']['step']}: dev {METRIC} {status['best']['metrics'][METRIC]:.3f}, against "
    assert said in cli("export", finished, tmp_path / "good")[1]
    ruined = train(tmp_path / "run", data=data, model=retriever, settings=IDLE | {"train.lr": 1.0})
    err = cli("export", ruined, tmp_path / "ruined")[1]
    assert "step 0" in err and "no better than the starting model" in err and "no training" in err
    assert "worse than the starting model" in cli("export", ruined, tmp_path / "last", "--last")[1]


def test_a_run_that_stopped_before_step_0_was_scored_still_exports_nothing_worse(retriever, data, tmp_path):
    run = train(tmp_path / "run", data=data, model=retriever, settings=IDLE | {"train.lr": 1.0})
    shutil.rmtree(run / "best/step-0")
    for result in run.glob("scores/result-*"):
        if Published.open(result).meta["source_step"] == 0:
            shutil.rmtree(result)
    assert api.status(run)["best"]["step"] and not api.status(run)["baseline"]
    for name, step in (("best", None), ("first", 0)):
        assert on_dev(data, api.export(run, tmp_path / name, step=step)) == pytest.approx(on_dev(data, retriever))


@pytest.mark.parametrize(("where", "length"), [("end", 512), ("start", 256)])
def test_an_export_has_the_model_s_own_length_unless_dev_prefers_the_cut(where, length, long_model, tmp_path):
    """What tells the passages apart lies beyond the cut, or before it with only noise beyond."""
    topics, noise = [" ".join(WORDS[at : at + 2]) for at in range(0, 80, 2)], sentences(40, longest=3)
    parts = {
        "end": lambda row: f"{'nuz ' * 256}{f'{topics[row]} ' * 120}",
        "start": lambda row: f"{f'{topics[row]} ' * 20}{'nuz ' * 216}{f'{topics[row - 1]} {noise[row]} ' * 60}",
    }
    qrels = {"train": [(row, row, 1) for row in range(20)], "dev": [(row, row, 1) for row in range(20, 40)]}
    data = write_beir(tmp_path / "data", {row: parts[where](row) for row in range(40)}, dict(enumerate(topics)), qrels)
    settings = IDLE | {"train.steps": 4, "train.checkpoint_every": 2, "train.batch_size": 4, "train.lr": 1e-12}
    run = train(tmp_path / "run", data=data, model=long_model, settings=settings)
    status = api.status(run)
    for out in (api.export(run, tmp_path / "best"), api.export(run, tmp_path / "unscored", step=2)):
        assert SentenceTransformer(str(out), device="cpu").max_seq_length == length
        for model in (out, run):
            assert on_dev(data, model)[METRIC] == pytest.approx(status["best"]["metrics"][METRIC], abs=1e-4)
    assert status["baseline"]["metrics"] == pytest.approx(on_dev(data, long_model), abs=1e-4)


@pytest.mark.skipif(not has_onednn(), reason="needs int8")
@pytest.mark.parametrize("changes", [{}, {"model.passage_tokens": 8}])
def test_a_score_from_rounded_vectors_has_the_exact_top_ten(changes, model, tmp_path, monkeypatch):
    texts = sentences(2500, longest=12)
    queries = {
        row: " ".join(text.split()[:-1] or text.split()) + f" {WORDS[row % 240]}"
        for row, text in enumerate(texts[:520])
    }
    qrels = {"train": [(row, row, 1) for row in range(20)], "dev": [(row, row, 1) for row in range(20, 520)]}
    data = write_beir(tmp_path / "data", dict(enumerate(texts)), queries, qrels)
    settled = mock.Mock(wraps=workbench.settle_top)
    monkeypatch.setattr(workbench, "settle_top", settled)
    monkeypatch.setattr(precision, "_candidates", lambda *_: ["int8"])
    for name in ("search.precision.MIN_OVERLAP", "refresh.MIN_OVERLAP", "scoring.rescore._MIN_FOR_TRAINED"):
        monkeypatch.setattr(f"ance.inferencer.{name}", 0)
    monkeypatch.setattr("ance.inferencer.scoring.rescore.THRESHOLD_DEPTH", 2)
    settings = IDLE | changes | {"train.blend": False, "train.checkpoint_every": 12, "mining.lag": 0}
    status = api.status(train(tmp_path / "run", data=data, model=model, settings=settings))
    last = tmp_path / f"run/checkpoints/step-{status['step']}"
    for found, expected in ((status["baseline"], on_dev(data, model)), (status["refreshes"][-1], on_dev(data, last))):
        found = found["metrics"]
        assert settled.called and found != expected and found == pytest.approx(expected, abs=0.01)
        assert (found[METRIC], found["RR@10"]) == pytest.approx((expected[METRIC], expected["RR@10"]), abs=1e-9)


def test_a_partial_refresh_claims_no_dev_score(model, tmp_path):
    texts = sentences(3000, longest=12)
    queries = {row: " ".join(text.split()[:3]) for row, text in enumerate(texts[:40])}
    qrels = {"train": [(row, row, 1) for row in range(10)], "dev": [(row, row, 1) for row in range(10, 40)]}
    data = write_beir(tmp_path / "data", dict(enumerate(texts)), queries, qrels)
    settings = {"mining.partial": 0.34, "mining.lag": 2, "mining.precision": "exact", "mining.depth": 2}
    run = train(tmp_path / "run", data=data, model=model, settings=QUICK | settings | {"train.steps": 60})
    scored = {refresh["source_step"]: refresh["metrics"] for refresh in api.status(run)["refreshes"]}
    for step in (10, 20, 30, 40, 50):
        assert scored[step] in (None, pytest.approx(on_dev(data, run / f"checkpoints/step-{step}"), abs=1e-4))
    assert [step for step in scored if scored[step]] == [0, 10, 40, 60]
    assert cli("status", run)[0] and cli("report", run, "--tensorboard", tmp_path)[0]


def test_dev_and_test_queries_leave_training_however_they_are_typed(prepare, model, tmp_path):
    files = {"train": ["Bap  BAR", "bas", "bat", " d i p"], "dev": ["bap bar"], "test": ["DIP"]}
    (folder := tmp_path / "data").mkdir()
    for name, queries in files.items():
        write_jsonl(folder / f"{name}.jsonl", [{"query": query, "positive": f"{query} {name}"} for query in queries])
    assert len(list(api.negatives(prepare(data=folder)))) == 2
    api.mine(tmp_path / "mined.jsonl", data=folder, model=model)
    assert {row["query"] for row in read_jsonl(tmp_path / "mined.jsonl")} == {"bas", "bat"}
    (folder / "dev.jsonl").unlink()
    write_jsonl(
        folder / "train.jsonl", [{"query": q, "positive": q} for q in ("bap", "BAP", "b ap", "bar", "Bar", "b ar")]
    )
    assert len(list(api.negatives(prepare("held-out", data=folder)))) == 3


def test_eval_says_how_many_of_its_queries_were_trained_on(finished, data, tmp_path):
    texts = [row["text"].upper() for row in read_jsonl(data / "queries.jsonl")[478:483]]
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [{"query": text, "positive": text} for text in texts])
    others = [{"query": word, "positive": word} for word in WORDS[:20]]
    later = train(tmp_path / "later", data=others, model=finished, settings=IDLE)
    for model in (finished, finished / "checkpoints/step-300", later):
        assert "trained on 2 of these 5 queries" in cli("eval", "--data", pairs, "--model", model)[1]


def test_a_corpus_of_one_passage_is_refused(prepare, tmp_path):
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [{"query": word, "positive": "bap"} for word in WORDS])
    with pytest.raises(api.UserError, match="corpus is too small"):
        prepare(data=pairs)


@pytest.mark.parametrize(("same_text", "expected"), [(True, 1.0), (False, 0.6309)])
def test_a_query_does_not_find_itself_but_may_find_a_namesake(same_text, expected, tmp_path):
    corpus = {"1": "bap bar" if same_text else "bar bap", "2": "bap bar bas bat bav", "3": "dip"}
    data = write_beir(tmp_path / "data", corpus, {"1": "bap bar"}, {"test": [("1", "2", 1)]})
    write_jsonl(data / "corpus.jsonl", [{"_id": key, "title": "On", "text": text} for key, text in corpus.items()])
    (tmp_path / "theirs.txt").write_text("1 Q0 1 1 2.0 x\n1 Q0 2 2 1.0 x\n")
    scores = [
        api.evaluate(data, "bm25", save_run=tmp_path / "ours.txt"),
        api.evaluate(qrels=data / "qrels/test.tsv", run_file=tmp_path / "ours.txt"),
        api.evaluate(data, run_file=tmp_path / "theirs.txt"),
    ]
    assert [score[METRIC] for score in scores] == pytest.approx([expected] * 3, abs=1e-4)


def test_nor_does_a_query_that_is_its_passage_s_title(tmp_path):
    data = write_beir(tmp_path, {}, {"1": "bap bar"}, {"test": [("1", "2", 1)]})
    rows = [("1", "bap bar", "bap"), ("2", "", "bap bar bas bat bav"), ("3", "", "dip")]
    write_jsonl(data / "corpus.jsonl", [{"_id": key, "title": title, "text": text} for key, title, text in rows])
    assert api.evaluate(data, "bm25")[METRIC] == 1


def test_one_ranking_gets_one_score_where_judgments_dangle(model, tmp_path):
    judged = [("1", "a", 1), ("1", "gone", 1), ("nobody", "b", 1), ("2", "b", 1)]
    data = write_beir(tmp_path, {"a": "bap", "b": "bar", "c": "bap bar"}, {"1": "bap", "2": "bar"}, {"test": judged})
    out, err = cli("eval", "--data", data, "--model", model, "--save-run", tmp_path / "run.txt", "--json")
    assert "(gone)" in err and "(nobody)" in err
    for source in ({"data": data}, {"qrels": data / "qrels/test.tsv"}):
        assert api.evaluate(**source, run_file=tmp_path / "run.txt") == pytest.approx(json.loads(out))


@pytest.mark.parametrize(
    "change", [{"model.pooling": "cls"}, {"model.passage_prompt": "passage: "}, {"model.passage_tokens": 6}]
)
def test_an_index_refuses_a_model_with_other_settings(change, retriever):
    with pytest.raises(api.UserError, match="made by another model, or with another"):
        api.load(retriever, settings=change).search("bap")


@pytest.mark.parametrize("with_manifest", [True, False])
def test_an_index_refuses_another_step(with_manifest, retriever, finished, tmp_path):
    other = api.export(finished, tmp_path / "other", step=0, index=with_manifest)
    shutil.copytree(retriever / "index", other / "index", dirs_exist_ok=True)
    assert "index" in cli("search", other, "bap", expect=2)[1]
