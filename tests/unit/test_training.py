"""Drawing, losses, the update and the schedule."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import train, write_beir

from ance import api
from ance.shared.devices.ranks import Ranks
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.order import queries_at
from ance.shared.run.prepared import Prepared
from ance.shared.settings.schema import Settings
from ance.shared.storage.publish import Published
from ance.trainer.batches.sampler import Sampler
from ance.trainer.losses import infonce, pairwise
from ance.trainer.optimizer import learning_rate
from ance.trainer.step import Learner


def opened(run):
    data = Prepared.open(Run(run))
    return data, Generation.load(data.bm25), Run(run).settings()


def learner_for(run):
    data, generation, settings = opened(run)
    ranks = Ranks(torch.device("cpu"))
    return Learner(data.encoder(ranks.device), data.tokens, settings, ranks), Sampler(data, settings).draw(
        generation, 0
    )


def gradients(learner):
    return torch.cat(
        [parameter.grad.flatten() for parameter in learner.encoder.parameters() if parameter.requires_grad]
    )


@pytest.mark.parametrize("source", ["bm25", "random"])
def test_no_known_positive_counts_as_a_negative(source, prepare, tmp_path):
    corpus = {"a": "bap bar", "b": "bap bas", "twin": "bap bar", "c": "bap bat", "echo": "bap", "d": "dip"}
    queries = {"1": "bap", "2": "bap dip", "same": "bap", "none": "lov", "dev": "bar"}
    train = [("1", "a", 1), ("2", "a", 1), ("2", "b", 1), ("same", "c", 1), ("none", "d", 1)]
    folder = write_beir(tmp_path / "data", corpus, queries, {"train": train, "dev": [("dev", "a", 1)]})
    data, generation, settings = opened(prepare(data=folder, train__negatives=8, mining__source=source))
    banned = {
        "1": {"a", "twin", "c", "echo"},
        "same": {"a", "twin", "c", "echo"},
        "2": {"a", "twin", "b"},
        "none": {"d"},
    }
    for step in range(20):
        examples = Sampler(data, settings).draw(generation, step)
        for query, positive, weights in zip(examples.queries, examples.positives, examples.weights, strict=True):
            name, passages = data.train.ids[query], [data.corpus.ids[row] for row in examples.passages]
            assert (name, passages[positive], 1) in train
            assert weights.tolist() == [passage not in banned[name] for passage in passages]


@pytest.mark.parametrize(("draw", "share_in_top_4"), [("rank", np.log(5) / np.log(21)), ("uniform", 0.2)])
def test_draws_follow_their_law(draw, share_in_top_4, prepare):
    data, generation, settings = opened(prepare(train__draw=draw, train__loss="pairwise", train__batch_size=128))
    pool = np.tile(np.arange(280, 300, dtype=np.int32), (len(data.train), 1))
    generation = replace(generation, number=1, ranking=replace(generation.ranking, rows=pool))
    batches = [Sampler(data, settings).draw(generation, step) for step in range(60)]
    drawn = np.concatenate([batch.passages[batch.weights.nonzero()[1]] for batch in batches])
    assert drawn.min() >= 280
    assert (drawn < 284).mean() == pytest.approx(share_in_top_4, abs=0.02)


@given(st.integers(1, 100), st.integers(1, 50))
def test_every_epoch_visits_every_query_once(num_queries, batch_size):
    settings = Settings.model_validate({"train": {"batch_size": batch_size}})
    stream = np.concatenate([queries_at(settings, step, num_queries) for step in range(2 * num_queries)])
    for epoch in range(2):
        assert sorted(stream[epoch * num_queries : (epoch + 1) * num_queries]) == list(range(num_queries))


def test_losses_equal_their_formulas():
    torch.manual_seed(0)
    scores, positives = torch.randn(4, 6) * 5, torch.tensor([0, 1, 1, 5])
    weights = (torch.rand(4, 6) * (torch.rand(4, 6) > 0.3)).scatter(1, positives[:, None], 0)
    weights[3] = 0
    rows = [(scores[i, positives[i]], scores[i], weights[i]) for i in range(4)]
    expected = sum(-(p.exp() / (p.exp() + (w * s.exp()).sum())).log() for p, s, w in rows) / 4
    assert infonce(scores, positives, weights) == pytest.approx(expected.item(), rel=1e-5)
    pairs = [w * -(p.exp() / (p.exp() + s.exp())).log() for p, ss, ws in rows for s, w in zip(ss, ws, strict=True) if w]
    assert pairwise(scores, positives, weights) == pytest.approx(sum(pairs).item() / len(pairs), rel=1e-5)


@pytest.mark.parametrize("change", [{"train__token_budget": 50}, {"train__activation_checkpointing": True}])
def test_saving_memory_does_not_change_the_gradient(change, prepare):
    found = []
    for name, settings in (("plain", {}), ("changed", change)):
        learner, examples = learner_for(prepare(name, train__precision="fp32", **settings))
        learner.backpropagate(examples, 0)
        found.append(gradients(learner))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


def test_a_cached_gradient_with_dropout_is_the_slope_of_the_loss(prepare):
    learner, examples = learner_for(prepare(train__precision="fp32", train__dropout=0.3, train__token_budget=50))
    before, slope = learner.backpropagate(examples, 0), gradients(learner)
    parameters = [parameter for parameter in learner.encoder.parameters() if parameter.requires_grad]
    torch.nn.utils.vector_to_parameters(
        torch.nn.utils.parameters_to_vector(parameters) + 2e-4 * slope / slope.norm(), parameters
    )
    assert (learner.backpropagate(examples, 0) - before) / 2e-4 == pytest.approx(slope.norm().item(), rel=0.03)


def test_an_update_is_adamw_on_the_clipped_gradient(prepare):
    run = prepare(train__precision="fp32", train__weight_decay=0, train__max_grad_norm=0.1)
    (ours, examples), (theirs, _) = learner_for(run), learner_for(run)
    others = dict(theirs.encoder.named_parameters())
    words = others.pop("transformer.embeddings.word_embeddings.weight")
    reference = torch.optim.AdamW([{"params": list(others.values())}, {"params": [words]}], weight_decay=0)
    for step, rate in enumerate([0.75e-3, 1.5e-3, 2.25e-3]):
        ours.learn(examples, step)
        reference.param_groups[0]["lr"], reference.param_groups[1]["lr"] = rate, 5 * rate
        theirs.backpropagate(examples, step)
        torch.nn.utils.clip_grad_norm_(theirs.encoder.parameters(), 0.1)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.encoder.state_dict(), theirs.encoder.state_dict(), atol=2e-5, rtol=0)
    assert [learning_rate(Run(run).settings().train, step) for step in (4, 22)] == pytest.approx([3e-3, 1.5e-3])


@pytest.mark.parametrize("optimizer", ["adamw", "lamb"])
def test_a_gradient_that_is_not_finite_is_never_applied(optimizer, prepare):
    learner, examples = learner_for(prepare(train__optimizer=optimizer))
    before = {key: value.clone() for key, value in learner.encoder.state_dict().items()}
    poisoned = replace(examples, weights=examples.weights * np.nan)
    assert learner.read([learner.learn(poisoned, 0)], range(1))[0]["loss"] is None
    with pytest.raises(api.UserError, match="diverged"):
        learner.read([learner.learn(poisoned, step) for step in range(1, 30)], range(1, 30))
    torch.testing.assert_close(learner.encoder.state_dict(), before, atol=0, rtol=0)


def test_fp16_finds_its_loss_scale_and_then_has_float32_s_gradient(prepare):
    (half, examples), (full, _) = (learner_for(prepare(kind, train__precision=kind)) for kind in ("fp16", "fp32"))
    half.optimizer.loss_scale.fill_(2.0**30)
    norms = [own["grad_norm"] for own in half.read([half.learn(examples, 0) for _ in range(20)], range(20))]
    assert norms[0] is None and next(filter(None, norms)) == pytest.approx(full.learn(examples, 0)[1].item(), rel=0.02)


def test_drawing_ahead_changes_no_bit(prepare, monkeypatch):
    runs = [prepare(name, mining__lag=1, train__group=4, train__repeat_damping=0.5, train__steps=30) for name in "ab"]
    train(runs[0])
    monkeypatch.setattr("ance.trainer.loop._PREFETCHING", ("cpu", "cuda"))
    monkeypatch.setattr("ance.trainer.loop._STRETCH_SECONDS", {"cpu": 9, "cuda": 9})
    train(runs[1])
    assert (
        Published.open(runs[0] / "checkpoints/step-20").files == Published.open(runs[1] / "checkpoints/step-20").files
    )
