"""The Mann-Whitney loss, and what an export's threshold promises."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score
from toys import WORDS, cli, make_cross_encoder, read_jsonl, train

from ance import api
from ance.shared.metrics.auc import pooled_auc
from ance.shared.metrics.calibration import Calibration
from ance.shared.metrics.distribution import Distribution
from ance.shared.metrics.levels import best_share
from ance.shared.metrics.measures import Pool
from ance.shared.settings.options import settings_from
from ance.trainer import losses
from ance.trainer.losses import formula_for, infonce, mann_whitney


def batch(seed, size=5, width=9):
    torch.manual_seed(seed)
    positives = torch.randint(width, (size,))
    weights = (torch.rand(size, width) * (torch.rand(size, width) > 0.2)).scatter(1, positives[:, None], 0)
    return (torch.randn(size, width) * 4).requires_grad_(), positives, weights


def test_value_and_gradient_equal_a_double_loop(monkeypatch):
    monkeypatch.setitem(losses._PAIRS_AT_ONCE, "cpu", 35)
    scores, positives, weights = batch(0)
    terms = [
        weight * torch.log(1 + torch.exp(negative - scores[query, positives[query]]))
        for query in range(5)
        for negative, weight in zip(scores.flatten(), weights.flatten(), strict=True)
    ]
    expected, found = sum(terms) / (5 * weights.sum()), mann_whitney(scores, positives, weights)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, scores) for loss in (found, expected)))


def test_shifting_one_query_changes_mw_and_not_infonce():
    scores, positives, weights = batch(1)
    shifted = scores + torch.tensor([[7.0], [0], [0], [0], [0]])
    torch.testing.assert_close(infonce(shifted, positives, weights), infonce(scores, positives, weights))
    assert abs(mann_whitney(shifted, positives, weights) - mann_whitney(scores, positives, weights)) > 0.1


@given(st.integers(0, 1000), st.floats(0, 10))
def test_the_loss_bounds_the_area_over_the_roc_curve(seed, lead):
    scores, positives, weights = batch(seed)
    scores, is_negative = scores.detach().scatter_add(1, positives[:, None], torch.full((5, 1), lead)), weights > 0
    auc = pooled_auc(scores.gather(1, positives[:, None]).flatten().numpy(), scores[is_negative].numpy())
    assert 1 - auc <= mann_whitney(scores, positives, is_negative.float()) / math.log(2)


def test_the_mix_has_its_weight():
    scores, positives, weights = batch(2)
    mix = {"train.loss": "infonce+mw", "train.mw_weight": 3}
    expected = infonce(scores, positives, weights) + 3 * mann_whitney(scores, positives, weights)
    torch.testing.assert_close(formula_for(settings_from(mix))(scores, positives, weights), expected)


def test_nothing_the_size_of_all_pairs_is_allocated():
    scores, positives, weights = batch(3, size=128, width=1024)
    with torch.profiler.profile(profile_memory=True, activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        mann_whitney(scores, positives, weights).backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) <= 2 << 20  # all pairs: 64 MB


def test_the_threshold_and_the_probabilities_match_scikit_learn_s():
    rng = np.random.default_rng(0)
    positives = rng.normal(0.7, 0.1, 120)
    pool = Pool(positives, rng.normal(0.4, 0.1, 20_000), positives)
    scores, labels = np.concatenate(pool[:2]), np.arange(20_120) < 120
    precision, recall, thresholds = precision_recall_curve(labels, scores)
    fitted = Calibration.fit(Distribution.of(pool))
    assert fitted.check(pool)["F1"] == pytest.approx(np.max(2 * precision * recall / (precision + recall + 1e-12)))
    assert Calibration.fit(fitted.dev, 0.9).check(pool)["recall"] == recall[precision >= 0.9].max()
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(scores[:, None], labels).predict_proba(thresholds[:, None])[:, 1]
    np.testing.assert_allclose(fitted.probability(thresholds), expected, atol=0.02)
    assert fitted.drift(pool)["shift of negatives"] < 1e-3
    assert fitted.drift(pool._replace(negatives=pool.negatives + 0.1))["shift of negatives"] == pytest.approx(
        0.383, abs=0.02
    )
    with pytest.raises(api.UserError, match="No threshold has a precision"):
        Calibration.fit(Distribution.of(pool._replace(negatives=pool.negatives + 0.4)), 0.9)


def test_positives_that_no_search_returns_do_not_drag_the_threshold_down():
    rng = np.random.default_rng(0)
    retrieved, negatives = rng.normal(0.8, 0.05, 50), rng.uniform(0.5, 0.75, 5000)
    fitted = Calibration.fit(
        Distribution.of(Pool(np.append(retrieved, rng.uniform(0, 0.5, 950)), negatives, retrieved))
    )
    assert fitted.threshold > 0.74 and fitted.slope > 0


def test_an_export_s_threshold_holds_on_dev_and_can_find_nothing(finished, data, tmp_path):
    cli("export", finished, tmp_path / "out", "--index", "--precision", 0.5)
    found = json.loads(
        cli("eval", "--data", data, "--model", tmp_path / "out", "--split", "dev", "--drift", "--json")[0]
    )
    assert found["precision"] >= 0.48 and found["recall"] > 0 and abs(found["AUC change"]) < 1e-4
    model = api.load(tmp_path / "out")
    answers = [model.search(query["text"], only_relevant=True) for query in read_jsonl(data / "queries.jsonl")[480:540]]
    unanswerable = [" ".join(WORDS[start : start + 4]) for start in range(120, 240, 4)]  # no passage has these words
    assert any(answers) and [] in [model.search(query, only_relevant=True) for query in unanswerable]
    assert all(hit.score >= found["threshold"] and 0 < hit.probability < 1 for hits in answers for hit in hits)


@pytest.mark.parametrize(("own_level", "share"), [(0.3, 0.75), (0, 0)])
def test_the_level_is_taken_off_only_where_it_misleads(own_level, share):
    """Otherwise it tells: where a query has many answers, its level is high for a reason."""
    rng = np.random.default_rng(0)
    is_positive = np.arange(40) < (1 if own_level else rng.integers(1, 12, (500, 1)))
    scores = rng.normal(0, own_level, (500, 1)) + rng.normal(0, 0.1, (500, 40)) + 0.3 * is_positive
    order = np.argsort(-scores)
    lists = (np.take_along_axis(np.broadcast_to(own, scores.shape), order, 1) for own in (scores, is_positive))
    assert best_share(*lists) == share


def test_search_and_eval_apply_the_level_as_the_manual_says(finished, data, tmp_path, monkeypatch):
    monkeypatch.setattr("ance.shared.metrics.levels._SHARES", [0.5])
    out = api.export(finished, tmp_path / "out", step=0, index=True)
    stored, model = json.loads((out / "calibration.json").read_text())["levelled"], api.load(out)
    queries = [query["text"] for query in read_jsonl(data / "queries.jsonl")[540:]]
    scores = model.encode(queries, "query") @ model.encode(p["text"] for p in read_jsonl(data / "corpus.jsonl")).T
    scores -= stored["dev"]["level_share"] * np.sort(scores)[:, -10:].mean(1, keepdims=True)
    passes, labels = scores >= stored["threshold"], np.arange(302) == np.arange(240, 300)[:, None]
    assert [len(model.search(query, 302, only_relevant=True)) for query in queries] == passes.sum(1).tolist()
    chance = 1 / (1 + np.exp(-stored["slope"] * scores[0].max() - stored["intercept"]))
    assert model.search(queries[0], 1)[0].probability == pytest.approx(chance, rel=1e-3)
    found = api.evaluate(data, out)
    assert found["calibrated AUC"] == pytest.approx(roc_auc_score(labels.ravel(), scores.ravel()), abs=1e-4)
    assert found["F1"] == pytest.approx(f1_score(labels.ravel(), passes.ravel())) and found["level share"] == 0.5


def test_a_model_whose_score_was_approximate_is_calibrated_afresh(copy_of_finished, tmp_path):
    stored = Calibration.load(api.export(copy_of_finished, tmp_path / "stored"))
    for path in copy_of_finished.glob("scores/*/details.json"):
        path.unlink()
    assert Calibration.load(api.export(copy_of_finished, tmp_path / "fresh")).threshold == pytest.approx(
        stored.threshold, abs=1e-5
    )


def test_reranking_orders_by_the_cross_encoder(finished, tmp_path):
    folder = make_cross_encoder(tmp_path)
    hits = api.search(finished, "bap fip", k=5, rerank=str(folder))
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        ["bap fip"] * 5, [hit.text for hit in hits], padding=True, return_tensors="pt"
    )
    expected = (
        transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**tokens)
        .logits.sigmoid()
        .flatten()
        .tolist()
    )
    assert [hit.rerank_score for hit in hits] == pytest.approx(sorted(expected, reverse=True), abs=1e-5)


def test_the_calibrated_preset_learns_and_auc_can_pick_the_best(prepare, data, model, tmp_path):
    settings = {"mining.metric": "AUC", "train.steps": 80, "train.lr": 3e-3}
    status = api.status(train(tmp_path / "run", data=data, model=model, preset="calibrated", settings=settings))
    areas = [refresh["metrics"]["AUC"] for refresh in status["refreshes"] if not refresh["approximate"]]
    assert status["best"]["metrics"]["AUC"] == max(areas) > areas[0] + 0.1
