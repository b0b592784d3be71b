"""Evidence, weights, the ways of drawing, and the review loop."""

import csv
import io
import itertools
import logging
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from soak import weights as final_weights
from toys import QUICK, cli, finish, make_cross_encoder, start, train, wait_for, write_beir

from ance import api
from ance.api.reviewing import _inert
from ance.inferencer.teachers.cross_encoder import CrossEncoderTeacher
from ance.inferencer.teachers.evidence import Context
from ance.inferencer.teachers.tracking import summarise, track
from ance.inferencer.teachers.weigh import Weigher
from ance.shared.data.ranking import Ranking
from ance.shared.devices.ranks import Ranks
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.history import History
from ance.shared.run.prepared import Prepared
from ance.shared.storage.pairs import PairTable
from ance.shared.storage.ragged import Ragged
from ance.trainer.batches.odds import simans
from ance.trainer.batches.sampler import Sampler
from ance.trainer.losses import infonce

NONE = PairTable.of([], [], [])
CORPUS = {
    "p": "bap bar bas bat bav baz",
    "near": "bap bar bas bat bav baz dip",
    "b": "fip fir",
    "c": "gos",
    "007": "lov",
}
ROWS = np.array([[1, 2, 3, 4]])


@pytest.fixture
def small(prepare, tmp_path):
    """One training query, whose negatives are the rows 1 to 4."""
    folder = write_beir(
        tmp_path / "small",
        CORPUS,
        {"q": "bap", "dev": "gos"},
        {"train": [("q", "p", 1), ("q", "007", 0)], "dev": [("dev", "c", 1)]},
    )

    def make(files=None, **settings):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        for name, text in (files or {}).items():
            (tmp_path / f"{name}.csv").write_text(text)
            settings[f"denoise__{name}"] = tmp_path / f"{name}.csv"
        return Run(prepare(data=folder, mining__precision="exact", **settings))

    return make


def context_of(run):
    data = Prepared.open(run)
    return Context(data.corpus, data.train, run.settings().denoise, Ranks(torch.device("cpu")), run.cache)


def weigh(run, verdicts=NONE, generation=1):
    weigher = Weigher(context_of(run), run.part("evidence"), Prepared.open(run).tokens.passages, run.settings().mining)
    weights, promoted = weigher(generation, {"weights": ROWS}, verdicts, np.zeros(1))
    return weights["weights"][0].tolist(), [] if promoted is None else promoted.values.tolist()


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def test_evidence_combines_by_the_formula(small, caplog):
    caplog.set_level(logging.INFO, "ance")
    files = {
        "scores": "query_id,passage_id,score\nq,near,1\nq,b,0.7\nq,gone,1\nnobody,b,1\n",
        "clicks": "Query;Doc ID;Clicks\nBAP;b;3\nbap;b;3\nbap;near;1000\n",
        "categories": "id,category\np,a > b\nc,a > x\n007,a > b\n",
    }
    run = small(files, denoise__slope=2.5, denoise__floor=0.1)
    assert weigh(run)[0] == pytest.approx([0.1, 0.5 * (1 - math.log(7) / 5), 1 - 0.5 / 4, 0.5], abs=1e-3)
    assert "scores.csv: unknown passage ids: 1" in caplog.text and "not training queries: 1" in caplog.text


def test_a_relative_centre_follows_the_positive_and_rocketqa_s_rules_drop_and_promote(small):
    files = {"scores": "q,p,0.4\nq,near,0.95\nq,b,0.38\nq,c,0.05\n"}
    assert weigh(small(files, denoise__slope=10))[0] == pytest.approx([0.01, 0.5, 1 - sigmoid(-3.3), 1], abs=1e-3)
    weights, promoted = weigh(small(files, denoise__drop_above=0.1, denoise__promote_above=0.9))
    assert (weights[:2], promoted) == ([0, 0], [1]) and weights[2] > 0.9


def test_cooccurrence_and_shared_words_are_evidence(small):
    weights, _ = weigh(
        small({"cooccurrences": "passage_id,other_id,count\nb,p,6\nc,007,50\n"}, denoise__shared_words=True)
    )
    assert weights[0] < 0.1 and weights[1:] == pytest.approx([1 - math.log(7) / 5, 1, 1], abs=1e-3)


def test_verdicts_overrule_evidence_and_teach_the_calibrator(small):
    files = {"clicks": "q,near,30\nq,b,30\nq,c,30\n"}
    verdicts = PairTable.of([0, 0, 0], [1, 2, 4], [0, 0, 1])
    (plain, promoted), (calibrated, _) = (
        weigh(small(files, denoise__calibrate=flag), verdicts) for flag in (False, True)
    )
    assert (plain[:2], plain[3], promoted) == ([1, 1], 0, [4])
    assert plain[2] == pytest.approx(1 - math.log(31) / 5, abs=1e-3) and abs(calibrated[2] - plain[2]) > 0.03


def test_a_bi_encoder_teacher_gives_its_cosines_and_encodes_once(small, model, tmp_path):
    teacher = shutil.copytree(model, tmp_path / "teacher")
    run = small(denoise__teacher=teacher, denoise__relative_centre=0, denoise__slope=5)
    oracle = SentenceTransformer(str(model), device="cpu")
    cosines = oracle.similarity(oracle.encode("bap"), oracle.encode(list(CORPUS.values())[1:]))[0]
    first = weigh(run)
    assert first[0] == pytest.approx([1 - sigmoid(5 * (cosine - 0.7)) for cosine in cosines], abs=2e-3)
    (teacher / "config.json").unlink()
    assert weigh(run) == first


def test_a_cross_encoder_keeps_to_its_budget_across_generations_and_restarts(small, tmp_path):
    folder = make_cross_encoder(tmp_path / "cross")
    run = small(denoise__teacher=folder, denoise__pair_budget=2)
    expected = CrossEncoder(str(folder), device="cpu").predict([("bap", text) for text in list(CORPUS.values())[1:]])
    for generation, num_known in ((1, 1), (1, 1), (2, 3), (1, 1), (3, 4)):
        teacher = CrossEncoderTeacher(context_of(run), str(folder), exact=True)
        teacher.study(generation, ROWS, np.zeros(1))
        np.testing.assert_allclose(
            teacher(np.array([0]), ROWS)[0], [*expected[:num_known], *[np.nan] * (4 - num_known)], atol=1e-5
        )
    assert len(weigh(run, generation=4)[0]) == 4 and len(list(run.cache.glob("pairs-*"))) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("scores", "q,b,0.5\nq,c,high\n", "scores.csv, line 2: 'high' is not a number"),
        ("clicks", 'query_id,passage_id,clicks\nq,b,"1,200"\n', "line 2: '1,200' is not a plain count"),
        ("clicks", "query_id,passage_id\nother,b\n", "names no pair"),
        ("verdicts", "query_id,passage_id,verdict\nq,b,maybe\n", "line 2: 'maybe' is not a verdict"),
    ],
)
def test_a_bad_evidence_file_is_refused_before_training(name, text, message, small):
    with pytest.raises(api.UserError, match=message):
        small({name: text})


def test_the_cap_limits_one_negative_s_gradient():
    scores = torch.tensor([[0.0, 3, -1]], requires_grad=True)
    arguments, shares = (scores, torch.tensor([0]), torch.tensor([[0.0, 1, 1]])), scores.detach().softmax(1)[0]
    loss = infonce(*arguments, max_share=0.3)
    torch.testing.assert_close(loss, infonce(*arguments))
    torch.testing.assert_close(
        torch.autograd.grad(loss, scores)[0][0], torch.stack([-0.3 - shares[2], torch.tensor(0.3), shares[2]])
    )


def generation_of(scores=(0.9, 0.5, 0.4, 0.1), rows=ROWS, promoted=None, **arrays):
    ranking = Ranking(rows.astype(np.int32), np.float32([scores]), np.float32([0.5]))
    return Generation(1, 0, ranking, {name: np.array([values]) for name, values in arrays.items()}, promoted)


def draws(run, generation, steps=range(100)):
    drawer = Sampler(Prepared.open(run), run.settings())
    batches = [drawer.draw(generation, step) for step in steps]
    return [int(batch.passages[batch.weights[0] > 0][0]) for batch in batches if batch.weights.any()], batches


def test_weights_steer_the_draw_and_reach_the_loss(small):
    drawn, batches = draws(small(train__draw="uniform"), generation_of(weights=[0, 1, 0.25, 0]), range(400))
    assert set(drawn) == {2, 3} and drawn.count(3) / 400 == pytest.approx(0.2, abs=0.06)
    assert {float(batch.weights.max()) for batch in batches} == {1, 0.25}


def test_an_emptied_pool_falls_back_without_using_what_was_dropped(small):
    drawn, _ = draws(small(), generation_of(rows=np.array([[1, 2, -1, -1]]), weights=[0, 0, 1, 1]))
    assert set(drawn) == {3, 4}


def test_a_promoted_passage_trains_as_a_positive_and_never_as_a_negative(small):
    drawn, batches = draws(small(), generation_of(promoted=Ragged.from_lists([[1]])))
    assert {int(batch.passages[batch.positives[0]]) for batch in batches} == {0, 1} and 1 not in drawn


def test_the_other_ways_of_drawing(small):
    np.testing.assert_allclose(simans(np.array([[2.0, 0, -1]])), [np.exp([-2, 0, -0.5])])
    assert set(draws(small(train__draw="simans"), generation_of())[0]) == {2, 3}
    drawn, _ = draws(small(train__repeat_damping=1), generation_of())
    assert all(first != second for first, second in itertools.pairwise(drawn))
    lists = generation_of(rows=np.array([[1, -1, -1, -1]]), previous=[2, -1, -1, -1], neighbours=[3, -1, -1, -1])
    drawn, _ = draws(small(train__previous_share=0.5, train__neighbour_share=0.3), lists, range(600))
    assert np.bincount(drawn)[1:] / 600 == pytest.approx([0.2, 0.5, 0.3], abs=0.06)


def test_the_curriculum_goes_from_verified_to_mined(small):
    run, generation = (
        small(denoise__verified_epochs=200, denoise__blend_epochs=200),
        generation_of(rows=np.array([[1, 2, 3, -1]])),
    )
    shares = [draws(run, generation, range(first, first + 200))[0].count(4) / 200 for first in (0, 200, 400)]
    assert shares == pytest.approx([1, 0.5, 0], abs=0.08) and (shares[0], shares[2]) == (1, 0)


def test_signals_follow_a_passage_from_rank_to_rank(small):
    train = Prepared.open(small()).train
    first = generation_of(weights=[0.1, 0.1, 1, 1])
    first = replace(first, arrays=first.arrays | track(first, None, train, 0.05))
    second = generation_of((0.95, 0.7, 0.2, 0.1), np.array([[3, 1, 2, 0]]), weights=[1, 0.1, 0.9, 1])
    found = track(second, first, train, 0.05)
    assert (found["streaks"].tolist(), found["doubts"].tolist()) == ([[1, 2, 0, 0]], [[0, 2, 0, 0]])
    assert found["surges"][0] == pytest.approx([0.99, 0, 0, 0], abs=0.01)
    assert (
        summarise(second, first, train, 0.05).items()
        >= {"turnover": 0.25, "reprieved": 1, "down_weighted": 0.25}.items()
    )


def test_verdicts_reach_a_running_trainer_can_change_and_can_be_carried(prepare, tmp_path):
    run = prepare(train__steps=5000, mining__lag=1)
    process, history = start("run", run), History(Run(run))
    wait_for(lambda: history.state().generations)
    cli("review", run, "--out", tmp_path / "sheet.csv", "--limit", 5)
    rows = list(csv.DictReader((tmp_path / "sheet.csv").open(encoding="utf-8-sig")))
    assert len(rows) == 5 and all(row["reasons"] and row["suspect"] for row in rows)
    rows[0]["verdict"], rows[1]["verdict"] = "Yes", "no"
    with (tmp_path / "sheet.csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    cli("review", run, "--submit", tmp_path / "sheet.csv")
    pairs = [(row["query_id"][3:], row["passage_id"][3:]) for row in rows[:2]]
    newest = wait_for(lambda: (g := Run(run).patiently(history.newest_generation)) and "promoted.npy" in g.files and g)
    data, promoted = Prepared.open(Run(run)), Generation.load(newest).promoted
    assert [(data.train.ids[promoted.owners[0]], data.corpus.ids[row]) for row in promoted.values] == pairs[:1]
    wait_for(lambda: newest.meta["generation"] in history.adoptions(history.state()))
    process.terminate()
    finish(process)
    assert not set(pairs) & {(found.query_id, found.passage_id) for found in api.suspects(run, 2000)}
    api.submit_verdict(run, *pairs[0], relevant=None)
    api.submit_verdict(run, *pairs[1], relevant=True)
    (tmp_path / "carried.csv").write_text(api.verdict_sheet(run))
    other = prepare("other", denoise__verdicts=tmp_path / "carried.csv")
    assert list(csv.reader(io.StringIO(api.verdict_sheet(other))))[1:] == [
        ["yes", *(f"id:{part}" for part in pairs[1])]
    ]


@pytest.mark.parametrize("text", ["=1+1", " @cmd", "\t-2", "+x\x1b[2J"])
def test_a_cell_is_never_a_formula(text):
    assert _inert(text).startswith("'") and _inert(text).isprintable()


def test_the_preset_with_every_kind_of_state_resumes_to_the_bit(data, model, tmp_path):
    settings = QUICK | {"mining.lag": 1, "train.negatives": 3, "train.steps": 60, "denoise.teacher": model}
    settings |= {"denoise.cross_encoder": make_cross_encoder(tmp_path / "cross"), "denoise.pair_budget": 700}
    settings |= {
        "denoise.verified_epochs": 0.5,
        "train.repeat_damping": 0.9,
        "train.previous_share": 0.2,
        "train.neighbour_share": 0.2,
    }
    train(tmp_path / "run", preset="denoised", data=data, model=model, settings=settings)
    published = [weight for row in api.negatives(tmp_path / "run") for weight in row["weights"]]
    assert 0.099 < min(published) < max(published) < 1
    expected = final_weights(tmp_path / "run")
    for name in ("checkpoints/step-60", "checkpoints/step-50", "negatives/gen-3"):
        shutil.rmtree(tmp_path / "run" / name)
    train(tmp_path / "run")
    assert final_weights(tmp_path / "run") == expected
