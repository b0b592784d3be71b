"""The ways of mining for less: cheaper arithmetic, fewer passages, fewer queries."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toys import ance, finish, read_jsonl, sentences, start, write_beir

from ance import api
from ance.inferencer import backend
from ance.inferencer.agenda import Agenda
from ance.inferencer.backend import Sample, choose_backend, overlap
from ance.inferencer.refresh import Refresher
from ance.shared.device import default_device
from ance.shared.encoder.attention import _attend_without_shift
from ance.shared.encoder.saved import load_encoder
from ance.shared.prepared import Prepared
from ance.shared.run.directory import Run
from ance.shared.schedule import Schedule, queries_at
from ance.shared.settings import MiningSettings, ModelSettings


@pytest.fixture(scope="module")
def trained(finished):
    encoder = load_encoder(ModelSettings(name=str(finished / "checkpoints/step-300")), default_device())
    sample = Sample.of(Prepared.open(Run(finished)))
    if not backend._candidates(encoder, sample):
        pytest.skip("this processor has nothing faster than float32")
    return encoder, sample


def test_each_arithmetic_gives_nearly_the_plain_vectors(trained):
    encoder, sample = trained
    plain = backend.Backend.plain(encoder.device).encoding(encoder, sample)(sample.passages, "passage")
    for arithmetic in backend._candidates(encoder, sample):
        vectors = backend.Backend(arithmetic, "torch").encoding(encoder, sample)(sample.passages, "passage")
        assert (vectors * plain).sum(1).min() > 0.995
        assert not torch.equal(vectors, plain)


def test_an_approximation_is_used_only_if_allowed_and_close_enough(trained, monkeypatch):
    encoder, sample = trained
    assert choose_backend(encoder, sample, MiningSettings()).is_approximate
    assert not choose_backend(encoder, sample, MiningSettings(precision="exact")).is_approximate
    encoding = backend.Backend.encoding

    def noisy(self, *arguments):
        real = encoding(self, *arguments)
        return real if self.arithmetic == "fp32" else lambda *texts: (v := real(*texts)) + torch.randn_like(v)

    monkeypatch.setattr(backend.Backend, "encoding", noisy)
    assert not choose_backend(encoder, sample, MiningSettings()).is_approximate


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
        prepare(which, mining__queries=which, mining__lag=1, mining__precision="exact") for which in ("all", "next")
    ]
    for run in runs:
        ance("run", run)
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
        ance("run", run)
    encoded = [event["passages"] for event in read_jsonl(partial / "logs/inferencer.jsonl") if event.get("generation")]
    assert encoded[1] < encoded[0] / 3
    assert [refresh["approximate"] for refresh in api.status(partial)["refreshes"]][::3] == [False, False]
    assert overlap(*(np.load(run / "negatives/gen-2/rows.npy") for run in (full, partial))) > 0.95


@pytest.mark.parametrize(
    ("corpus_size", "expected"), [(300, ["bf16", "fp16"]), (10**6, ["compiled bf16", "compiled fp16", "bf16", "fp16"])]
)
def test_a_gpu_compiles_only_for_a_large_corpus(corpus_size, expected, trained, monkeypatch):
    monkeypatch.setattr(backend, "has_bf16", lambda device: True)
    encoder = SimpleNamespace(device=torch.device("cuda"), is_packed=True)
    assert backend._candidates(encoder, replace(trained[1], corpus_size=corpus_size)) == expected


@pytest.mark.parametrize(
    ("leader", "confirmed", "best", "plain"),
    [(0.6, None, 40, [0, 40]), (0.9, 0.85, 20, [0, 40, 20]), (0.9, 0.7, 40, [0, 40, 20])],
)
def test_an_earlier_model_is_scored_again_only_if_it_leads_the_last(
    prepare, monkeypatch, leader, confirmed, best, plain
):
    scores = {(20, False): leader, (20, True): confirmed, (40, True): 0.8}
    refresh, seen = Refresher._refresh, []

    def scripted(self, task, backend):
        seen.extend([task.step] if task.is_plain else [])
        result = refresh(self, task, backend)
        metrics = result.metrics | {"nDCG@10": scores.get((task.step, task.is_plain), 0.1)}
        return replace(result, metrics=metrics, is_approximate=not task.is_plain)

    monkeypatch.setattr(Refresher, "_refresh", scripted)
    run = prepare(mining__lag=0)
    trainer = start("trainer", run)
    api.inferencer(run)
    finish(trainer)
    status = api.status(run)
    assert (status["state"], status["best"]["step"], status["best"]["approximate"]) == ("finished", best, False)
    assert seen == plain


@pytest.mark.parametrize(
    ("step", "sources", "lag", "beat", "is_skipped"),
    [
        (90, [70], None, {"seconds_per_step": 0.1}, True),
        (80, [70], None, {"seconds_per_step": 0.1}, False),  # there is time for it
        (90, [60], None, {"seconds_per_step": 0.1}, False),  # the trainer will wait for it
        (90, [], None, {"seconds_per_step": 0.1}, False),
        (90, [70], None, {}, False),
        (90, [70], 1, {"seconds_per_step": 0.1}, False),
    ],
)
def test_negatives_that_would_come_after_the_end_are_not_mined(tmp_path, step, sources, lag, beat, is_skipped):
    agenda = Agenda(SimpleNamespace(run=Run(tmp_path), peer_heartbeat=lambda: beat), None)
    agenda._history = SimpleNamespace(
        generations=lambda: {source: SimpleNamespace(meta={"source_step": source}) for source in sources},
        scores=lambda: {source: {"seconds": 1.5} for source in sources},
    )
    schedule = Schedule(steps=100, every=10, warm_start=10, max_staleness=30, mining=True, lag=lag)
    assert agenda._would_come_too_late(step, schedule) == is_skipped


def test_the_last_model_does_not_lose_to_a_damaged_best(prepare, monkeypatch):
    run, refresh = prepare(mining__lag=0), Refresher._refresh

    def scripted(self, task, backend):
        if task.is_final:
            (run / "best/step-20/model.safetensors").write_bytes(b"damaged")
        result = refresh(self, task, backend)
        metrics = result.metrics | {"nDCG@10": {20: 0.9, 40: 0.8}.get(task.step, 0.1)}
        return replace(result, metrics=metrics, is_approximate=not task.is_plain)

    monkeypatch.setattr(Refresher, "_refresh", scripted)
    trainer = start("trainer", run)
    api.inferencer(run)
    finish(trainer)
    assert api.status(run)["best"]["step"] == 40
