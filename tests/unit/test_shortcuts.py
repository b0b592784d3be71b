"""The ways of mining for less: cheaper arithmetic, fewer passages, fewer queries."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from toys import sentences, train, write_beir

from ance import api
from ance.inferencer.refresh import Refresher
from ance.inferencer.search import precision
from ance.inferencer.search.precision import Sample, choose_precision, overlap
from ance.shared.data.ranking import Ranking
from ance.shared.devices.device import default_device
from ance.shared.model.backbones.attention import _attend_without_shift
from ance.shared.model.encoding import Encoding
from ance.shared.model.saved.loading import load_encoder
from ance.shared.run.directory import Run
from ance.shared.run.order import queries_at
from ance.shared.run.prepared import Prepared
from ance.shared.run.state import Score
from ance.shared.settings.schema import MiningSettings, ModelSettings


@pytest.fixture(scope="module")
def trained(finished):
    encoder = load_encoder(ModelSettings(name=str(finished / "checkpoints/step-300")), default_device())
    sample = Sample.of(Prepared.open(Run(finished)))
    if not precision._candidates(encoder, sample):
        pytest.skip("this processor has nothing faster than float32")
    return encoder, sample


def test_each_arithmetic_gives_nearly_the_plain_vectors(trained):
    encoder, sample = trained
    plain = precision.Precision.plain(encoder.device).encoding(encoder, sample)(sample.passages, "passage")
    for arithmetic in precision._candidates(encoder, sample):
        vectors = precision.Precision(arithmetic, "torch").encoding(encoder, sample)(sample.passages, "passage")
        assert (vectors * plain).sum(1).min() > 0.995
        assert not torch.equal(vectors, plain)


def test_an_approximation_is_used_only_if_allowed_and_close_enough(trained, monkeypatch):
    encoder, sample = trained
    assert choose_precision(encoder, sample, MiningSettings()).is_approximate
    assert not choose_precision(encoder, sample, MiningSettings(precision="exact")).is_approximate
    encoding = precision.Precision.encoding

    def noisy(self, *arguments):
        real = encoding(self, *arguments)
        return real if self.arithmetic == "fp32" else lambda *texts: (v := real(*texts)) + torch.randn_like(v)

    monkeypatch.setattr(precision.Precision, "encoding", noisy)
    assert not choose_precision(encoder, sample, MiningSettings()).is_approximate


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.1])
def test_the_overlap_among_mined_neighbours_is_that_of_brute_force(noise):
    rng = np.random.default_rng(0)
    true = rng.normal(size=(100, 20_000))
    rounded = true + rng.normal(0, noise, true.shape) + rng.normal(size=(100, 1))
    rows = np.argsort(-rounded)[:, :1000]
    lists = Ranking(rows, np.take_along_axis(rounded, rows, 1), np.zeros(0))
    found = precision.mined_overlap(lists, lambda queries, rows: true[queries, rows], 20_000)
    assert 1 - found == pytest.approx(1 - overlap(np.argsort(-true)[:, :200], rows[:, :200]), rel=0.25)


@pytest.mark.parametrize("fault", [torch.inf, 0.3])
def test_an_arithmetic_that_overflows_or_strays_later_is_given_up_from_that_step(fault, prepare, monkeypatch, caplog):
    run, real, refresh, now = prepare(mining__lag=0), precision.Precision.encoding, Refresher.__call__, []

    class Faulty(Encoding):
        def _encode(self, *texts):
            vectors = super()._encode(*texts)
            return vectors + fault * torch.randn_like(vectors) if now[-1] >= 20 and len(vectors) > 290 else vectors

    def encoding(self, encoder, *rest):
        return Faulty(encoder) if self.arithmetic == "fp16" else real(replace(self, arithmetic="fp32"), encoder, *rest)

    monkeypatch.setattr(precision, "_candidates", lambda *_: ["fp16", "bf16"])
    monkeypatch.setattr(precision.Precision, "encoding", encoding)
    monkeypatch.setattr(Refresher, "__call__", lambda self, task: now.append(task.step) or refresh(self, task))
    mined = [own for own in api.status(train(run))["refreshes"] if own["generation"]]
    later = "bf16" if fault == torch.inf else "fp32"
    assert [own["arithmetic"] for own in mined] == ["fp16", later, later] and f"Going on in {later}" in caplog.text
    assert all(own["overlap"] > 0.99 for own in mined)


def test_queries_that_will_not_come_up_again_keep_their_lists(prepare, monkeypatch):
    monkeypatch.setattr("ance.inferencer.generations._QUERIES_TO_SAVE_ON", 480)
    settings = {"mining__lag": 0, "mining__precision": "exact", "train__steps": 30, "train__checkpoint_every": 5}
    runs = [train(prepare(str(which), mining__queries=which, **settings)) for which in ("all", None)]
    (_, whole), (before, some) = ([np.load(run / f"negatives/gen-{n}/rows.npy") for n in (3, 4)] for run in runs)
    seen = load_file(runs[1] / "checkpoints/step-25/optimizer.safetensors")["seen"]
    assert seen.sum() == 400 and (some[seen] == before[seen]).all() and (whole[seen] != before[seen]).any()
    assert overlap(whole[~seen], some[~seen]) > 0.99


def test_overlap_counts_shared_hits_within_each_row():
    assert overlap(np.array([[1, 2], [3, 4]]), np.array([[2, 1], [1, 4]])) == 0.75


@pytest.mark.parametrize("scale", [1, 30, -1000])
def test_attention_is_right_however_large_the_scores(scale):
    torch.manual_seed(0)
    query, key, value = torch.rand(3, 2, 2, 5, 4)
    mask = torch.arange(5) < torch.tensor([[5], [3]])
    expected = (scale * query @ key.mT).masked_fill(~mask[:, None, None], -torch.inf).softmax(-1) @ value
    torch.testing.assert_close(_attend_without_shift(scale * query, key, value, mask, 0), expected, atol=1e-4, rtol=0)


def test_only_the_queries_that_the_trainer_will_reach_are_mined(prepare):
    runs = [
        prepare(which, mining__queries=which, mining__lag=1, mining__precision="exact", train__group=1)
        for which in ("all", "next")
    ]
    for run in runs:
        train(run)
    whole, some = (list(api.negatives(run, 2)) for run in runs)
    reached = {row for step in range(30, 40) for row in queries_at(Run(runs[0]).settings(), step, 480)}
    assert {row for row, listed in enumerate(some) if listed["negative_ids"]} == reached
    assert np.mean([some[row]["negative_ids"] == whole[row]["negative_ids"] for row in reached]) > 0.9


def test_a_partial_refresh_encodes_less_and_finds_the_same(prepare, tmp_path):
    texts = sentences(6000, longest=12)
    queries = {str(row): " ".join(text.split()[:3]) for row, text in enumerate(texts[:20])}
    folder = write_beir(tmp_path / "large", dict(enumerate(texts)), queries, {"train": [(q, q, 1) for q in queries]})
    settings = {"data": folder, "mining__lag": 0, "mining__precision": "exact", "train__lr": 1e-4, "train__steps": 30}
    full, partial = prepare("full", **settings), prepare("partial", mining__partial=0.05, **settings)
    for run in (full, partial):
        train(run)
    encoded = [refresh["passages"] for refresh in api.status(partial)["refreshes"] if refresh["generation"]]
    assert encoded[1] < encoded[0] / 3
    assert overlap(*(np.load(run / "negatives/gen-2/rows.npy") for run in (full, partial))) > 0.95


@pytest.mark.parametrize(
    ("corpus_size", "expected"), [(300, ["fp16", "bf16"]), (10**6, ["compiled fp16", "compiled bf16", "fp16", "bf16"])]
)
def test_a_gpu_compiles_only_for_a_large_corpus(corpus_size, expected, trained, monkeypatch):
    monkeypatch.setattr(precision, "has_bf16", lambda device: True)
    encoder = SimpleNamespace(device=torch.device("cuda"), is_packed=True)
    assert precision._candidates(encoder, replace(trained[1], corpus_size=corpus_size)) == expected


@pytest.mark.parametrize(("is_damaged", "best"), [(False, 20), (True, 40)])
def test_the_leader_is_confirmed_and_the_last_model_does_not_lose_to_a_damaged_one(
    is_damaged, best, prepare, monkeypatch
):
    run, refresh = prepare(mining__lag=0, train__blend=False), Refresher.__call__

    def scripted(self, task):
        if task.step == 40 and is_damaged:
            (run / "best/step-20/model.safetensors").write_bytes(b"damaged")
        outcome, value = refresh(self, task), {20: 0.9, 40: 0.8}.get(task.step, 0.1)
        score = Score(outcome.result.score.metrics | {"nDCG@10": value}, not task.is_exact, value)
        return replace(outcome, result=replace(outcome.result, score=score))

    monkeypatch.setattr(Refresher, "__call__", scripted)
    status = api.status(train(run))
    assert (status["state"], status["best"]["step"], status["best"]["approximate"]) == ("finished", best, False)
