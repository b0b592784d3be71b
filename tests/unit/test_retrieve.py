"""Search and metrics against brute force, trec_eval and scikit-learn."""

import sys

import numpy as np
import pytest
import pytrec_eval
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from toys import read_jsonl

from ance import api
from ance.inferencer.search.index import TorchIndex
from ance.inferencer.search.index_choice import probe_in_child
from ance.inferencer.search.top_k import Search, scan, shards_of
from ance.shared.data.store import Corpus
from ance.shared.metrics.auc import pooled_auc
from ance.shared.model.scorers import Scorer
from ance.shared.storage.ragged import Ragged, Strings


@given(
    st.integers(0, 999), st.integers(1, 60), st.integers(1, 80), st.integers(1, 70), st.sampled_from(["faiss", "torch"])
)
def test_sharded_search_equals_brute_force(seed, size, depth, shard_size, kind):
    rng = np.random.default_rng(seed)
    texts = rng.integers(size, size=size)  # some repeat
    originals = np.array([list(texts).index(text) for text in texts])
    corpus = Corpus(Strings.of(map(str, range(size))), Strings.of(map(str, texts)), Strings.of([]), originals)
    vectors, queries = rng.normal(size=(size, 8)).astype("f")[originals], rng.normal(size=(7, 8)).astype("f")
    excluded = [rng.choice(corpus.distinct, rng.integers(size + 1)).tolist() for _ in queries]
    search = Search(torch.tensor(queries), depth, Ragged.from_lists(excluded), Ragged.from_lists(excluded))
    for rows in shards_of(corpus.distinct, shard_size, None):
        scan(torch.tensor(vectors[rows]), rows, Scorer.__new__(Scorer), kind, [search], lambda _: None)
    ranking, scores = search.ranking(corpus), (queries.astype(float) @ vectors.T)[:, originals]
    for query, banned in enumerate(excluded):
        expected = [row for row in np.argsort(-scores[query], kind="stable") if originals[row] not in banned][:depth]
        assert ranking.rows[query].tolist() == expected + [-1] * (depth - len(expected))
        np.testing.assert_allclose(ranking.scores[query, : len(expected)], scores[query, expected], atol=1e-5)
    pairs = [scores[query, row] for query, rows in enumerate(excluded) for row in rows]
    np.testing.assert_allclose(ranking.positive_scores, pairs, atol=1e-5)


def test_the_tiled_search_is_exact_where_it_takes_its_short_cut():
    torch.manual_seed(0)
    vectors, queries = -torch.rand(5003, 16), torch.rand(50, 16)  # every score is below the padding's 0
    scores, places = TorchIndex(vectors, half=False, tile_bytes=100_000).search(queries, 10)
    expected = (queries @ vectors.T).topk(10)
    assert places.tolist() == expected.indices.tolist()
    np.testing.assert_allclose(scores, expected.values, rtol=1e-5)


@pytest.mark.parametrize(
    ("program", "chosen"),
    [
        ("import os; os.abort()", "torch"),
        ("import time; time.sleep(60)", "torch"),
        ('print(\'{"faiss-gpu": 2, "torch": 1}\')', "torch"),
        ('print(\'{"faiss-gpu": 1, "torch": 2}\')', "faiss-gpu"),
    ],
)
def test_faiss_on_the_gpu_is_used_only_if_it_works_and_is_faster(program, chosen):
    assert probe_in_child([sys.executable, "-c", program], "torch", timeout=1) == chosen


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
def test_auc_equals_scikit_learn_s(positives, negatives):
    expected = roc_auc_score([1] * len(positives) + [0] * len(negatives), positives + negatives)
    assert pooled_auc(np.array(positives), np.array(negatives)) == pytest.approx(expected)


def test_eval_equals_trec_eval_on_a_full_ranking(data, model, tmp_path):
    corpus, queries = read_jsonl(data / "corpus.jsonl"), read_jsonl(data / "queries.jsonl")[540:]
    loaded = api.load(model)
    scores = loaded.encode([q["text"] for q in queries], "query") @ loaded.encode([p["text"] for p in corpus]).T
    run = {
        q["_id"]: {p["_id"]: float(s) for p, s in zip(corpus, row, strict=True)}
        for q, row in zip(queries, scores, strict=True)
    }
    qrels = {query["_id"]: {f"d{number}": 1} for number, query in enumerate(queries, 240)}
    expected = (
        pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut_10", "recall_100", "map", "recip_rank"}).evaluate(run).values()
    )
    lines = [f"{query} Q0 {passage} 0 {score} x\n" for query, row in run.items() for passage, score in row.items()]
    (tmp_path / "run.txt").write_text("".join(lines))
    labels = [passage in qrels[query] for query, row in run.items() for passage in row]
    for found in (api.evaluate(data, model), api.evaluate(data, run_file=tmp_path / "run.txt")):
        for ours, theirs in (("nDCG@10", "ndcg_cut_10"), ("R@100", "recall_100"), ("AP", "map")):
            assert found[ours] == pytest.approx(np.mean([row[theirs] for row in expected]), abs=1e-5)
        assert found["RR@10"] == pytest.approx(
            np.mean([row["recip_rank"] * (row["recip_rank"] >= 0.1) for row in expected])
        )
        assert found["AUC"] == pytest.approx(roc_auc_score(labels, scores.ravel()), abs=1e-4)
