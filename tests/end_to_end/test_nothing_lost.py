"""ance removes nothing that it did not write, and loses no work."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from toys import ANCE, QUICK, ance, cli, finish, flags, read_jsonl, start, wait_for

from ance import api

COMPOSE = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]


@pytest.fixture
def meanwhile(monkeypatch):
    """Does something in the middle of the next export."""

    def arrange(action):
        def copy_then_act(*arguments):
            monkeypatch.undo()
            action()
            return shutil.copyfile(*arguments)

        monkeypatch.setattr(shutil, "copyfile", copy_then_act)

    return arrange


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("name", ["notes.txt", "config.json"])
def test_a_file_that_appears_during_an_export_stays(name, exists, finished, meanwhile, tmp_path):
    out = tmp_path / "out"
    exists and out.mkdir()
    meanwhile(lambda: (out.mkdir(exist_ok=True), (out / name).write_text("mine")))
    cli("export", finished, out, expect=0 if name == "notes.txt" else 2)
    assert (out / name).read_text() == "mine" and list(tmp_path.iterdir()) == [out]
    assert len(api.load(out).encode(["bap"])) if name == "notes.txt" else list(out.iterdir()) == [out / name]


def test_an_empty_folder_is_filled_and_not_replaced(finished, tmp_path, monkeypatch):
    """As a mount point and the shell's own folder must be."""
    (tmp_path / "lost+found").mkdir()
    monkeypatch.chdir(tmp_path)
    cli("export", finished, ".", "--index")
    assert "modules.json" in os.listdir() and api.search(tmp_path, "bap")


@pytest.mark.parametrize("exists", [True, False])
def test_of_two_exports_to_one_folder_one_is_refused(exists, finished, meanwhile, tmp_path):
    exists and (tmp_path / "out").mkdir()
    meanwhile(lambda: ance("export", finished, tmp_path / "out", "--step", 0, expect=2))
    assert "Step 0 " not in (api.export(finished, tmp_path / "out") / "README.md").read_text()


def test_a_project_that_looks_like_a_run_is_left_alone(finished, data, model, tmp_path):
    for name in ("data/texts/mine.txt", "status/mine.txt", ".scratch-mine/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("mine")
    for config in ("[train]\nsteps = 20\n", (finished / "config.toml").read_text(), None):
        (tmp_path / "config.toml").write_text(config) if config else (tmp_path / "config.toml").unlink()
        before = {path: path.is_file() and path.read_text() for path in tmp_path.rglob("*")}
        for more in (["--set", "train.steps=3000"], ["--data", data, "--model", model]):
            assert " run" in cli("prepare", tmp_path, *more, expect=2)[1]
        assert {path: path.is_file() and path.read_text() for path in tmp_path.rglob("*")} == before


def test_a_failed_prepare_leaves_nothing_and_keeps_what_was_there(data, model, tmp_path):
    (tmp_path / "mine/.scratch-notes").mkdir(parents=True)
    for run in (tmp_path / "runs/new", tmp_path / "mine"):
        with pytest.raises(api.UserError, match="does not exist"):
            api.prepare(run, data=data, model=model, settings={"denoise.clicks": "nowhere.csv"})
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "mine", tmp_path / "mine/.scratch-notes"]


def last_logged(run):
    path = run / "logs/steps.jsonl"
    return len(path.read_text().splitlines()) - 1 if path.exists() else 0


@pytest.mark.parametrize("how", ["terminal", "pipe"])
def test_closing_the_terminal_or_the_pipe_saves_a_checkpoint(how, prepare):
    run = prepare(train__steps=100_000, train__checkpoint_every=50_000, mining__source="bm25")
    process = start("run", run)
    wait_for(lambda: last_logged(run) > 5 and (how == "pipe" or (run / "best/step-0").exists()))
    process.stdout.close(), process.stderr.close()
    if how == "terminal":
        process.send_signal(signal.SIGHUP)
    assert process.wait(30) == 0
    assert api.status(run)["step"] == read_jsonl(run / "logs/steps.jsonl")[-1]["step"] > 5


def test_clearing_status_and_logs_away_lets_no_twin_start_and_a_replaced_run_is_not_written_to(prepare):
    run = prepare(train__steps=100, mining__max_staleness=7)
    trainer = start("trainer", run)
    wait_for(lambda: (run / "checkpoints/step-18").exists())
    for name in ("status", "logs"):
        (run / name).rename(run.with_name(name))
        shutil.rmtree(run.with_name(name))
    assert "Another trainer" in cli("prepare", run, expect=2)[1]
    assert wait_for(lambda: api.status(run)["trainer"]["pid"]) == trainer.pid
    other = prepare("other")
    run.rename(run.with_name("removed"))
    other.rename(run)
    assert "was replaced" in finish(trainer, expect=2, timeout=20)[1] and not list(run.glob("checkpoints/*"))


def test_a_finished_run_needs_neither_logs_nor_status(copy_of_finished, tmp_path):
    before = api.status(copy_of_finished)
    for name in ("logs", "status"):
        shutil.rmtree(copy_of_finished / name)
    after = api.status(copy_of_finished)
    assert all(after[key] == before[key] for key in ("state", "step", "best", "refreshes", "problems"))
    assert api.report(copy_of_finished)["distribution"] and api.export(copy_of_finished, tmp_path / "out")


def test_a_read_only_run_gets_one_line_and_can_still_be_read(copy_of_finished, tmp_path):
    subprocess.run(["chmod", "-R", "a-w", copy_of_finished], check=True)
    as_user = ["setpriv", "--bounding-set=-dac_override", *ANCE] if os.geteuid() == 0 else ANCE
    (tmp_path / "verdicts.csv").write_text("query_id,passage_id,verdict\nq1,d9,yes\n")
    for command, *more in (
        ["run"],
        ["trainer"],
        ["inferencer"],
        ["report"],
        ["review", "--submit", tmp_path / "verdicts.csv"],
    ):
        err = finish(start(command, copy_of_finished, *more, command=as_user), expect=2)[1]
        assert err.splitlines()[-1].startswith("ance: ") and "Traceback" not in err
    finish(start("export", copy_of_finished, tmp_path / "out", command=as_user))
    subprocess.run(["chmod", "-R", "u+w", copy_of_finished], check=True)


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(path.read_bytes()[:20]), Path.unlink])
def test_whichever_file_of_an_export_is_damaged_it_is_a_user_error(harm, finished, tmp_path):
    out = api.export(finished, tmp_path / "out", index=True)
    for path in [path for path in out.rglob("*") if path.is_file() and path.name != "README.md"]:
        whole = path.read_bytes()
        harm(path)
        if len(whole) > 20 and (path.name != "manifest.json" or path.exists()):
            with pytest.raises(api.UserError):
                api.load(out).search("bap")
        path.write_bytes(whole)


def expanded(text, **variables):
    return subprocess.check_output(
        ["sh", "-c", f"cat <<END\n{text}\nEND"], env=os.environ | variables, text=True
    ).strip()


def test_compose_passes_the_variables_on_and_binds_a_file_under_its_own_name():
    for service in COMPOSE.values():
        assert set(service["environment"]) >= {"HF_TOKEN", "HF_HUB_OFFLINE", "ANCE_TRUST_REMOTE_CODE"}
        mount = service["volumes"][-1]
        assert (mount["type"], expanded(mount["source"], DATA="my pairs.csv")) == ("bind", "my pairs.csv")
    target = expanded(mount["target"], DATA="my pairs.csv")
    assert target.endswith(".csv") and target in shlex.split(
        expanded(COMPOSE["trainer"]["command"], DATA="my pairs.csv")
    )


@pytest.mark.parametrize("fault", [None, "DATA", "OPTIONS"])
def test_the_compose_commands_run_as_plain_processes_and_fail_together(fault, data, model, tmp_path):
    variables, is_refused = {"DATA": str(data), "MODEL": str(model), "OPTIONS": " ".join(flags(QUICK))}, bool(fault)
    variables |= {fault: {"DATA": str(tmp_path), "OPTIONS": "--model twice"}[fault]} if fault else {}

    def local(command):
        words = shlex.split(expanded(command, **variables))
        return [word.removeprefix("/data/").replace("/runs/", f"{tmp_path}/") for word in words]

    checks = {name: local(" ".join(service["healthcheck"]["test"][2:])) for name, service in COMPOSE.items()}
    inferencer = start(*local(COMPOSE["inferencer"]["command"]))
    wait_for(lambda: (tmp_path / "main/status/inferencer.json").exists())
    cli(*checks["inferencer"])
    cli(*checks["trainer"], expect=1)
    reason = cli(*local(COMPOSE["trainer"]["command"]), expect=2 * is_refused)[1].rpartition("ance: ")[2]
    err = finish(inferencer, expect=2 * is_refused, timeout=30)[1]
    assert not is_refused or reason.strip() in err
    for check in checks.values():
        cli(*check, expect=int(is_refused))
