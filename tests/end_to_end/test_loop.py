"""The whole loop, as real processes."""

import json
import signal

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from toys import QUICK, ance, cli, finish, flags, read_jsonl, start, wait_for, write_beir

from ance import api
from ance.api.supervisor.processes import Processes
from ance.api.supervisor.shares import Share, share_out
from ance.scripts.demo_data import write_dataset
from ance.shared.settings.options import settings_from


def test_a_run_learns_from_mined_negatives(finished, data, model):
    status = json.loads(ance("status", finished, "--json")[0])
    assert (status["state"], status["step"], status["problems"]) == ("finished", 300, [])
    assert not status["trainer"]["alive"] and not status["inferencer"]["alive"]
    generations = [row["generation"] for row in read_jsonl(finished / "logs/steps.jsonl") if row.get("step", 0) > 10]
    assert 0.9 <= status["mined_share"] == pytest.approx(np.mean(np.array(generations) > 0), abs=1e-4)
    first, *middle, last = status["refreshes"]
    assert (first["source_step"], first["generation"], last["source_step"], last["generation"]) == (0, None, 300, None)
    adopted = [refresh for refresh in middle if refresh["adopted_at_step"] is not None]
    assert len(adopted) >= 3 and all(refresh["adopted_at_step"] >= refresh["source_step"] >= 10 for refresh in adopted)
    assert status["best"]["metrics"]["nDCG@10"] == max(refresh["metrics"]["nDCG@10"] for refresh in status["refreshes"])
    staleness = [step["staleness"] for step in read_jsonl(finished / "logs/steps.jsonl") if step["event"] == "step"]
    assert len(staleness) == 300 and 0 < max(staleness) <= 60
    trained, bm25, untrained = (api.evaluate(data, name)["nDCG@10"] for name in (finished, "bm25", model))
    assert trained > max(bm25, untrained) + 0.3
    assert api.evaluate(data, finished, split="dev") == pytest.approx(status["best"]["metrics"], abs=1e-4)


def test_exact_negatives_equal_brute_force_with_the_source_checkpoint(finished, data):
    newest = [refresh for refresh in api.status(finished)["refreshes"] if refresh["generation"]][-1]
    oracle = SentenceTransformer(str(finished / f"checkpoints/step-{newest['source_step']}"), device="cpu")
    corpus, queries = (
        {row["_id"]: row["text"] for row in read_jsonl(data / f"{name}.jsonl")} for name in ("corpus", "queries")
    )
    judged = [line.split() for line in (data / "qrels/train.tsv").read_text().splitlines()[1:]]
    listed = [json.loads(line) for line in ance("negatives", finished)[0].splitlines()]
    vectors = oracle.encode([queries[row["query_id"]] for row in listed]) @ oracle.encode(list(corpus.values())).T
    assert len(listed) == 480
    for row, similarities in zip(listed, vectors, strict=True):
        text = queries[row["query_id"]]
        banned = {text} | {
            corpus[passage] for query, passage, grade in judged if queries[query] == text and grade == "1"
        }
        scores = {key: score for key, score in zip(corpus, similarities, strict=True) if corpus[key] not in banned}
        np.testing.assert_allclose(row["scores"], sorted(scores.values(), reverse=True)[:20], atol=1e-5)
        np.testing.assert_allclose(row["scores"], [scores[key] for key in row["negative_ids"]], atol=1e-5)
        assert len(set(row["negative_ids"])) == len(row["weights"]) == 20


def test_export_encode_and_search_agree_with_sentence_transformers(finished, data, tmp_path):
    out, corpus = tmp_path / "export", read_jsonl(data / "corpus.jsonl")
    cli("export", finished, out, "--index")
    cli("encode", "--model", out, "--input", data / "corpus.jsonl", "--out", tmp_path / "vectors.npy")
    oracle = SentenceTransformer(str(out), device="cpu")
    vectors = oracle.encode([row["text"] for row in corpus])
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), vectors, atol=1e-5)
    expected = [corpus[row]["_id"] for row in np.argsort(-vectors @ oracle.encode("bap fip"))[:3]]
    assert [line.split()[1] for line in cli("search", out, "bap fip", "-k", 3)[0].splitlines()] == expected
    assert [hit.id for hit in api.search(finished, "bap fip", k=3)] == expected
    assert "already exists" in cli("export", finished, out, expect=2)[1]
    assert "Choose from: 0," in cli("export", finished, tmp_path / "other", "--step", 7, expect=2)[1]


def test_a_passage_cannot_drive_the_terminal(model, tmp_path):
    folder = write_beir(tmp_path, {"\x1b[2J": "bap \x1b]0;title\x07 [red]x"}, {}, {})
    out, _ = cli("search", model, "bap", "--data", folder)
    assert "\x1b" not in out and r"\x1b]0;title\x07 [red]x" in out


@pytest.mark.parametrize("source", ["bm25", "random"])
def test_baselines_never_wait_and_are_scored(source, prepare):
    run = prepare(mining__source=source)
    api.trainer(run)
    api.inferencer(run)
    status = api.status(run)
    assert status["state"] == "finished"
    assert [(refresh["source_step"], refresh["generation"]) for refresh in status["refreshes"]] == [
        (0, None),
        (40, None),
    ]


def test_ctrl_c_stops_both_and_the_same_command_resumes(data, model, tmp_path):
    run = tmp_path / "run"
    command = [
        "run",
        run,
        "--data",
        data,
        "--model",
        model,
        *flags(QUICK | {"train.steps": 400, "train.checkpoint_every": 200}),
    ]
    supervisor = start(*command)
    wait_for(lambda: (run / "checkpoints/step-10").exists())
    supervisor.send_signal(signal.SIGINT)
    finish(supervisor, timeout=10)
    status = api.status(run)
    assert (status["state"], status["problems"]) == ("stopped", [])
    assert status["step"] == read_jsonl(run / "logs/steps.jsonl")[-1]["step"] < 400
    ance(*command)
    assert [row["step"] for row in read_jsonl(run / "logs/steps.jsonl") if "step" in row] == list(range(1, 401))


@pytest.mark.parametrize(
    ("gpus", "settings", "work", "trainer", "inferencer", "num_guests", "is_shared"),
    [
        ("0123", {}, 0.1, "0", "1230", 1, False),
        ("0123", {}, 0.6, "012", "3012", 3, False),
        ("01", {}, 0.9, "01", "01", 0, True),
        ("5", {}, 0.1, "5", "5", 0, True),
        ("0123", {"train.batch_size": 16}, 0.9, "01", "2301", 2, False),
        ("0123", {"machine.inferencer_ranks": 3}, 0.9, "0", "123", 0, False),
        ("01", {"mining.lag": 0}, 0.1, "01", "01", 0, False),
    ],
)
def test_gpus_are_shared_out_by_the_work(gpus, settings, work, trainer, inferencer, num_guests, is_shared):
    shares = share_out(settings_from(settings), list(gpus), 8, work)
    assert [(share.gpus, share.num_ranks) for share in shares.values()] == [
        (list(own), len(own)) for own in (trainer, inferencer)
    ]
    assert (shares["inferencer"].num_guests, shares["trainer"].is_shared) == (num_guests, is_shared)


def test_with_several_cards_a_run_is_prepared_before_they_are_shared_out(data, model, tmp_path, monkeypatch):
    started = {}

    def on_the_cpu(name, run, options, share):
        started[name] = share
        if name == "inferencer":
            raise api.UserError("that is far enough")
        return Processes(name, run, options, Share(1, 1, []))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    monkeypatch.setattr("ance.api.supervisor.loop.Processes", on_the_cpu)
    with pytest.raises(api.UserError, match="far enough"):
        api.run(tmp_path, data=data, model=model, settings=QUICK | {"train.checkpoint_every": 1})
    assert list(started) == ["prepare", "trainer", "inferencer"] and started["inferencer"].gpus == list("1230")


def test_the_demo_s_passages_do_not_hold_their_docstrings(tmp_path):
    write_dataset(tmp_path)
    corpus, queries = (
        {row["_id"]: row["text"] for row in read_jsonl(tmp_path / f"{name}.jsonl")} for name in ("corpus", "queries")
    )
    assert len(corpus) > 3000
    assert queries["shutil.rmtree"] == "Recursively delete a directory tree."
    assert corpus["shutil.rmtree"].startswith("shutil rmtree path ignore errors")
    assert "recursively delete" not in corpus["shutil.rmtree"]
