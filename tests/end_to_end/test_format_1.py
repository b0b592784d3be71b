"""What 88012c2 stored opens, whole, in every later commit."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from toys import cli, train

from ance import api
from ance.shared.run.directory import Run


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def history(status, keys=("source_step", "generation", "adopted_at_step", "metrics", "approximate", "seconds")):
    return status["state"], status["step"], [[refresh[key] for key in keys] for refresh in status["refreshes"]]


@pytest.mark.parametrize("name", ["finished", "half-way"])
def test_a_run_reports_what_it_did(name, stored, expected):
    status = api.status(stored / name)
    assert history(status) == history(expected["status"][name])
    assert status["best"] == expected["status"][name]["best"] | {"blend": None}
    report = api.report(stored / name)
    assert report["examples"] and report["distribution"]["step"] == status["best"]["step"]


def test_a_stopped_run_resumes_with_its_lag_weights_and_verdict(stored, expected):
    run, whole = stored / "half-way", expected["status"]["whole"]
    assert list(api.negatives(run))[:20] == expected["negatives"]
    train(run)
    status, keys = api.status(run), ("source_step", "generation", "adopted_at_step")
    assert history(status, keys) == history(whole, keys)
    recipe = Run(run).settings().train
    assert not recipe.is_grouped and not recipe.mask_copies and not recipe.blend and not status["best"]["blend"]
    assert status["best"]["metrics"] == pytest.approx(whole["best"]["metrics"], abs=0.05)  # processors differ
    assert min(weight for row in api.negatives(run) for weight in row["weights"]) < 0.3
    assert '"yes","id:q5","id:d200"' in api.verdict_sheet(run)


def test_a_run_s_scores_move_out_of_its_logs_and_its_baseline_is_made_up_for(stored, expected):
    run = stored / "finished"
    assert api.status(run)["baseline"] is None
    assert "no score for the untouched starting model" in cli("export", run, stored / "before")[1]
    train(run, model=stored / "model")
    before = api.status(run)
    shutil.rmtree(run / "logs")
    after, keys = api.status(run), ("source_step", "generation", "metrics")
    assert history(before) == history(expected["status"]["finished"]) and history(after, keys) == history(before, keys)
    assert after["baseline"]["metrics"] == pytest.approx(api.evaluate(run, stored / "model", split="dev"), abs=1e-4)


def test_a_damaged_part_is_made_again_as_it_was(stored):
    run = stored / "half-way"
    whole = {path: path.read_bytes() for path in run.glob("data/*/*.npy")}
    for name in ("texts/train.texts.npy", "tokens/train.npy"):
        (run / "data" / name).write_bytes(b"")
    api.prepare(run, data=stored / "data")
    assert {path: path.read_bytes() for path in whole} == whole


def test_an_export_and_a_finished_run_find_what_they_found(stored, expected):
    for model in (stored / "export", api.export(stored / "finished", stored / "again", index=True)):
        hits = [vars(hit) for hit in api.search(model, "bap fip gos", k=5)]
        assert hits == [pytest.approx(hit, abs=1e-4) for hit in expected["hits"]]
