"""What changes once a corpus is large, made to happen on a small one."""

import re
import tomllib

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import WORDS, read_jsonl, sentences, train, write_beir

from ance import api
from ance.api.inputs import open_dataset
from ance.inferencer.search import mapped
from ance.shared.data.answers import contains_answer
from ance.shared.data.bm25.engine import Request
from ance.shared.data.bm25.search import search_bm25
from ance.shared.data.building.purpose import Purpose
from ance.shared.data.store import Corpus
from ance.shared.model.saved import hub
from ance.shared.run.directory import Run
from ance.shared.run.models import as_recorded
from ance.shared.run.order import queries_at
from ance.shared.settings.schema import DataSettings
from ance.shared.storage.ragged import Strings


def test_tantivy_finds_what_scoring_every_passage_does(tmp_path):
    """Texts of under 40 words, whose lengths it keeps exactly. Its scores have a constant factor of k1 + 1."""
    texts = [f"The {text} running" for text in sentences(3000)]
    queries = {row: f"{text} runs".upper() for row, text in enumerate(sentences(100, seed=1, longest=5))} | {100: "the"}
    folder = write_beir(tmp_path, dict(enumerate(texts)), queries, {"test": [(row, row, 1) for row in queries]})
    dataset, phases = open_dataset(DataSettings(path=str(folder)), Purpose("test")), {}
    dense, skipping, again = (
        search_bm25(dataset, engine, [Request("test", 50, True)], None, phases.__setitem__)[0]
        for engine in ("bm25s", "tantivy", "tantivy")
    )
    np.testing.assert_allclose(skipping.scores, 2.2 * dense.scores, rtol=1e-3)
    assert (skipping.rows == dense.rows).mean() > 0.95 and (skipping.rows == again.rows).all()
    assert phases == {"indexing for BM25": 0, "BM25 for the test queries": 1}


@pytest.mark.parametrize(("lag", "num_steps"), [(None, 13), (1, 20)])
def test_bm25_searches_only_for_the_steps_that_may_use_it(lag, num_steps, prepare, monkeypatch):
    whole = list(api.negatives(prepare("whole"), 0))
    monkeypatch.setattr("ance.shared.prepare.contents._PAIRS_TO_SAVE_ON", 0)
    run = prepare(mining__lag=lag, train__group=1)
    used = {row for step in range(num_steps) for row in queries_at(Run(run).settings(), step, 480)}
    for row, listed in enumerate(api.negatives(run, 0)):
        assert listed["negative_ids"] == (whole[row]["negative_ids"] if row in used else [])


@pytest.mark.parametrize("scoring", ["single", "late"])
def test_vectors_that_are_written_and_searched_in_parts_give_the_same_hits(
    scoring, prepare, data, tmp_path, monkeypatch
):
    run = train(prepare(model__scoring=scoring, mining__source="bm25", train__steps=2, train__blend=False))
    expected = api.search(run, "bap fip dar")
    monkeypatch.setattr(mapped, "_IN_MEMORY", 0)
    monkeypatch.setattr(mapped, "_VECTORS_AT_ONCE", 130)
    for model in (run, out := api.export(run, tmp_path / "out", index=True)):
        assert [hit.score for hit in api.search(model, "bap fip dar")] == pytest.approx(
            [h.score for h in expected], abs=1e-5
        )
    if scoring == "single":
        index, vectors = (
            faiss.read_index(str(out / "index/index")),
            api.load(out).encode(passage["text"] for passage in read_jsonl(data / "corpus.jsonl")),
        )
        np.testing.assert_allclose(index.reconstruct_n(), vectors, atol=1e-5)
        whole = faiss.IndexFlatIP(index.d)
        whole.add(index.reconstruct_n())
        assert faiss.serialize_index(whole).tobytes() == (out / "index/index").read_bytes()


def test_long_work_says_how_far_it_is(data, model, monkeypatch, caplog):
    monkeypatch.setattr("ance.shared.progress._SECONDS_BETWEEN", -1)
    with caplog.at_level("INFO", "ance"):
        api.search(model, "bap", data)
    assert "corpus.jsonl: 302." in caplog.text and "Passages encoded: 302 of 302." in caplog.text


TEXT = st.text("aAb -.ß", max_size=12)


@given(st.lists(TEXT, min_size=1, max_size=8), TEXT)
def test_answers_are_found_as_whole_words(texts, answer):
    corpus = Corpus(Strings.of(texts), Strings.of(texts), Strings.of([]), np.arange(len(texts)))
    split, wanted = type("Split", (), {"answers": [answer]}), re.findall(r"\w+", answer.casefold())
    words = [re.findall(r"\w+", text.casefold()) for text in texts]
    expected = [bool(wanted) and any(own[i : i + len(wanted)] == wanted for i in range(len(own))) for own in words]
    assert contains_answer(split, np.array([0]), corpus, np.arange(len(texts))[None]).tolist() == [expected]


@pytest.mark.hub
def test_a_run_records_the_revision_of_each_hub_model_and_keeps_to_it(data, tmp_path):
    name = "google/bert_uncased_L-2_H-128_A-2"
    api.prepare(tmp_path, data=data, model=f"{name}@main", settings={"denoise.teacher": name})
    recorded = tomllib.loads((tmp_path / "config.toml").read_text())["run"]
    assert re.fullmatch("[0-9a-f]{40}", commit := recorded["model_revision"]) and recorded["teacher_revision"] == commit
    pinned = as_recorded(Run(tmp_path), Run(tmp_path).settings())
    assert pinned.model.name == pinned.denoise.teacher == f"{name}@{commit}"
    assert hub.locate(pinned.model.name) == hub.locate(name)
    with pytest.raises(api.UserError, match="Cannot find"):
        hub.locate(f"{name}@{WORDS[0]}")
