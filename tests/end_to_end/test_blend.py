"""A run ends by choosing how much of its training to keep."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from toys import QUICK, cli, train

from ance import api
from ance.inferencer.scoring.blend import blend_for, choose_blend
from ance.shared.storage.publish import Published, publish

METRIC = "nDCG@10"
WORD_EMBEDDINGS = "embeddings.word_embeddings.weight"


@pytest.mark.parametrize("peak", [(1, 1), (0.25, 1), (0, 0.7), (0.5, 0.4), (1, 1.3)])
def test_the_search_finds_the_peak_in_a_few_trials(peak):
    tried = []

    def gains(blend):
        tried.append(blend)
        return np.full(10, -np.abs(np.subtract(blend, peak)).sum())

    assert (choose_blend(gains) or (1, 1)) == peak and len(tried) <= 6


@pytest.mark.parametrize(("num_queries", "is_chosen"), [(30, False), (3000, True)])
def test_a_gain_within_the_noise_is_not_followed(num_queries, is_chosen):
    noise = np.resize([0.22, -0.18], num_queries)
    assert bool(choose_blend(lambda blend: noise * (blend == (0.5, 1)))) == is_chosen


@pytest.fixture(scope="module")
def spoilt(finished, data, tmp_path_factory):
    """A run whose last checkpoint is a good model, but for noise in its word embeddings."""
    run, good = tmp_path_factory.mktemp("spoilt") / "run", finished / "checkpoints/step-300"
    api.trainer(
        run, data=data, model=good, settings=QUICK | {"mining.source": "bm25", "train.steps": 2, "train.lr": 1e-9}
    )
    last = Published.open(run / "checkpoints/step-2")
    weights = load_file(last.path / "model.safetensors")
    words = weights[WORD_EMBEDDINGS]
    words += 2 * words.std() * torch.randn(words.shape, generator=torch.Generator().manual_seed(0))
    with publish(last.path, last.meta) as folder:
        last.copy_to(folder)
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
    api.inferencer(run)
    return run


def test_the_blend_is_an_ordinary_model_with_the_score_that_is_claimed(spoilt, data, tmp_path):
    status = api.status(spoilt)
    best, (first, last) = status["best"], status["refreshes"]
    assert status["state"] == "finished" and best["step"] == 2 and best["blend"]["words"] < 1
    assert best["metrics"][METRIC] >= first["metrics"][METRIC] > last["metrics"][METRIC] + 0.2
    assert "blended with the starting weights" in cli("export", spoilt, tmp_path / "out")[1]
    assert "blended" in (tmp_path / "out/README.md").read_text() and "blended" in cli("status", spoilt)[0]
    for model in (spoilt, tmp_path / "out"):
        assert api.evaluate(data, model, split="dev")[METRIC] == pytest.approx(best["metrics"][METRIC], abs=1e-4)
    start, end = (load_file(spoilt / name / "model.safetensors") for name in ("data/model", "checkpoints/step-2"))
    for name, weight in SentenceTransformer(str(tmp_path / "out"), device="cpu")[0].auto_model.state_dict().items():
        share = best["blend"]["words" if name == WORD_EMBEDDINGS else "rest"]
        torch.testing.assert_close(weight, start[name] + share * (end[name] - start[name]))
    assert api.report(spoilt)["distribution"]["auc"] == pytest.approx(best["metrics"]["AUC"])


def test_a_step_that_is_asked_for_is_not_blended(spoilt, data, tmp_path):
    assert "blended" not in cli("export", spoilt, tmp_path / "out", "--last")[1]
    last = api.status(spoilt)["refreshes"][-1]["metrics"][METRIC]
    assert api.evaluate(data, tmp_path / "out", split="dev")[METRIC] == pytest.approx(last, abs=1e-4)


def test_a_blend_that_was_cut_short_is_made_again_alike_even_after_an_overflow(spoilt, tmp_path, monkeypatch):
    failures = [FloatingPointError]

    def overflowing_once(*arguments):
        if failures:
            raise failures.pop()
        return blend_for(*arguments)

    monkeypatch.setattr("ance.inferencer.scoring.judge.blend_for", overflowing_once)
    run = shutil.copytree(spoilt, tmp_path / "run")
    shutil.rmtree(max(run.glob("scores/result-*")))
    shutil.rmtree(run / "best/blend-2")
    assert api.status(run)["state"] == "stopped"
    assert api.status(train(run))["best"] == api.status(spoilt)["best"]
    assert Published.open(run / "best/blend-2").files == Published.open(spoilt / "best/blend-2").files
