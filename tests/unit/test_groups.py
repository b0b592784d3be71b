"""Mined batches, and near copies."""

from dataclasses import replace

import numpy as np
import pytest
from toys import WORDS, write_beir

from ance import api
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.order import queries_left
from ance.shared.run.prepared import Prepared
from ance.shared.storage.ragged import Ragged
from ance.trainer.batches.copies import near_copies
from ance.trainer.batches.sampler import Sampler


@pytest.fixture
def opened(prepare):
    def open_run(*name, **settings):
        run = Run(prepare(*name, **{"train__group": 8} | settings))
        data = Prepared.open(run)
        return data, Generation.load(data.bm25), run.settings()

    return open_run


@pytest.fixture
def topics(tmp_path):
    """Twelve topics of eight passages, which share a word. Each has a query, and 400 more passages have none."""
    corpus = {row: f"{WORDS[row // 8]} {WORDS[20 + row]}" for row in range(96)}
    spare = {row: f"{WORDS[130 + row % 20]} {WORDS[160 + row // 20]}" for row in range(96, 496)}
    qrels = {"train": [(row, row, 1) for row in corpus], "dev": [("dev", 0, 1)]}
    queries = {row: f"{text} nuz" for row, text in corpus.items()} | {"dev": "bap"}
    return write_beir(tmp_path / "topics", corpus | spare, queries, qrels)


def with_lists(generation, rows, **arrays):
    ranking = replace(generation.ranking, rows=rows.astype(np.int32), scores=np.zeros(rows.shape, np.float32))
    return replace(generation, number=1, ranking=ranking, arrays=arrays)


def test_a_group_is_queries_whose_positives_are_each_other_s_hard_negatives(opened, topics):
    data, generation, settings = opened(data=topics)
    sampler = Sampler(data, settings)
    for batch in (sampler.draw(generation, step) for step in range(12)):
        assert (batch.passages[batch.positives] == batch.queries).all() and len(batch.passages) == 16
        assert [len(set(group)) for group in (batch.queries // 8).reshape(2, 8)] == [1, 1]
        assert (batch.weights.sum(1) == 15).all()


def test_a_doubted_negative_joins_no_group(opened, topics):
    data, generation, settings = opened(data=topics, train__batch_size=2)
    rows = np.arange(96)[:, None] ^ [1, 2]
    sampler, lists = Sampler(data, settings), with_lists(generation, rows, weights=np.tile([0.1, 1], (96, 1)))
    assert {np.bitwise_xor(*sampler.draw(lists, step).queries) for step in range(48)} == {2}


@pytest.mark.parametrize("settings", [{"train__batch_size": 50}, {"train__batch_size": 7}])
def test_an_epoch_sees_each_query_once_whatever_is_adopted_and_wherever_it_resumes(settings, opened):
    data, bm25, settings = opened(**settings)
    rng, calm, state, seen = np.random.default_rng(0), Sampler(data, settings), None, []
    for step in range(2 * 480 // settings.train.batch_size + 1):
        generation = with_lists(bm25, rng.integers(-1, 300, (480, 20)))
        resumed = Sampler(data, settings)
        for name, array in (state or {}).items():
            resumed.state[name][...] = array
        left = queries_left(settings, step, step + 3, calm.state["seen"].copy())
        batch, again, state = calm.draw(generation, step), resumed.draw(generation, step), resumed.state
        np.testing.assert_equal(vars(batch), vars(again))
        assert data.train.positives.take(batch.queries).contains(batch.passages[batch.positives, None]).all()
        assert set(batch.queries) <= set(left) and len(left) in (480, 480 - len(seen) % 480)
        seen += batch.queries.tolist()
    assert sorted(seen[:480]) == sorted(seen[480:960]) == list(range(480))


@pytest.mark.parametrize(("num_unlabelled", "share"), [(2, 0), (10, 1)])
def test_negatives_are_drawn_where_groups_cannot_reach_them(num_unlabelled, share, opened, topics, monkeypatch):
    monkeypatch.setattr("ance.trainer.batches.odds._QUERIES_TO_DRAW", 96)
    data, generation, settings = opened(data=topics, train__batch_size=4)
    rows = np.where(np.arange(10) < num_unlabelled, 96 + 4 * np.arange(96)[:, None], np.arange(96)[:, None] ^ 1)
    sampler, lists = Sampler(data, settings), with_lists(generation, rows)
    assert np.mean([(sampler.draw(lists, step).passages >= 96).sum() / 4 for step in range(24)]) == share


def test_supplied_negatives_are_trained_on_beside_the_groups(opened):
    triples = [{"query": word, "positive": f"{word} nuz", "negative": f"{word} nut"} for word in WORDS[:100]]
    data, generation, settings = opened(data=triples)
    batch = Sampler(data, settings).draw(generation, 0)
    assert data.train.verified.take(batch.queries).contains(batch.passages[None, :]).sum() >= 8


@pytest.mark.parametrize(
    ("settings", "group", "size"),
    [
        ({}, 8, 64),
        ({"train.negatives": 3}, 1, 32),
        ({"train.draw": "uniform"}, 1, 32),
        ({"train.loss": "pairwise"}, 1, 32),
        ({"mining.source": "bm25"}, 1, 32),
        ({"mining.source": "bm25", "train.group": 4}, 4, 64),
    ],
)
def test_whoever_says_how_to_draw_gets_no_groups(settings, group, size, finished, model, tmp_path):
    api.prepare(tmp_path, data=finished, model=model, settings=settings | {"mining.depth": 20})
    train = Run(tmp_path).settings().train
    assert (train.group, train.batch_size) == (group, size)


def test_a_near_copy_holds_most_of_the_positive_and_all_that_the_query_shares_with_it():
    text = list(range(100, 120))
    passages = [text, text[::-1], [*text[:-2], 7], [7, *text[1:]], text[:10], list(range(200, 220))]
    found = near_copies(Ragged.from_lists([[100, 5], [5]]), Ragged.from_lists(passages), np.array([0, 0]))
    assert found.astype(int).tolist() == [[1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 0, 0]]


@pytest.mark.parametrize(("grade", "masks", "weight"), [(None, None, 0), (None, False, 1), (0, None, 1)])
def test_a_near_copy_is_no_negative_unless_it_was_judged_so(grade, masks, weight, opened, tmp_path):
    corpus = {"a": " ".join(WORDS[:20]), "copy": " ".join(WORDS[:19]), "b": "nuz"}
    qrels = {"train": [("1", "a", 1), *[("1", "copy", grade)] * (grade == 0), ("2", "copy", 1)], "dev": [("3", "b", 1)]}
    folder = write_beir(tmp_path / "data", corpus, {"1": WORDS[0], "2": WORDS[1], "3": "nuz nuz"}, qrels)
    data, generation, settings = opened(data=folder, train__mask_copies=masks)
    batch = Sampler(data, settings).draw(generation, 0)
    assert batch.weights[batch.queries == 0, batch.passages == 1].tolist() == [weight]
