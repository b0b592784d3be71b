"""The store under kills, damage and a full disk."""

import itertools
import json
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest

from ance import api
from ance.shared.errors import Damaged, UserError
from ance.shared.run.directory import Run
from ance.shared.run.history import History
from ance.shared.storage.events import EventReader, EventWriter
from ance.shared.storage.locks import hold, is_held
from ance.shared.storage.publish import Published, publish, sweep

# Kills itself just before its nth file-system operation. Python's audit hook sees all of them but fsync and write.
WRITER = """
import os, signal, sys
from pathlib import Path
from ance.shared.storage.publish import publish, replace_file

root, left = Path(sys.argv[1]), int(sys.argv[2])

def count(event, _):
    global left
    if event == "open" or event.startswith("os.") and event != "os.kill":
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)

flush = os.fsync
os.fsync = lambda descriptor: (count("os.fsync", None), flush(descriptor))
sys.addaudithook(count)
with publish(root / "step-1", {"version": "new"}) as folder:
    (folder / "part").mkdir()
    for name in ("a", "part/b"):
        with open(folder / name, "wb", buffering=0) as file:
            for half in (b"ne", b"w"):
                count("os.write", None)
                file.write(half)
replace_file(root / "config", "new")
"""


def write(path, version):
    with publish(path, {"version": version}) as folder:
        (folder / "part").mkdir()
        for name in ("a", "part/b"):
            (folder / name).write_text(version)
    return Published.open(path)


@pytest.mark.parametrize("replacing", [False, True])
def test_a_kill_at_any_operation_leaves_a_whole_folder_or_none(replacing, tmp_path):
    seen = []
    for operation in itertools.count():
        root = tmp_path / str(operation)
        root.mkdir()
        (root / "config").write_text("old")
        if replacing:
            write(root / "step-1", "old")
        status = subprocess.run([sys.executable, "-P", "-c", WRITER, root, str(operation)]).returncode
        assert status in (0, -signal.SIGKILL)
        assert (root / "config").read_text() in ("old", "new")
        seen.append(Published.open(root / "step-1").verify().meta["version"] if (root / "step-1").exists() else None)
        if seen[-1]:
            assert (root / "step-1/a").read_text() == (root / "step-1/part/b").read_text() == seen[-1]
        sweep(root)
        write(root / "step-1", "again").verify()
        assert {path.name for path in root.iterdir()} == {"config", "step-1"}
        if status == 0:
            break
    assert len(seen) > 25
    assert [state for state, _ in itertools.groupby(seen)] == ["old"] * replacing + [None, "new"]


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: (path / "a").write_text("ol"),
        lambda path: (path / "part/b").write_text("odd"),
        lambda path: (path / "a").unlink(),
        lambda path: (path / "manifest.json").unlink(),
        lambda path: (path / "manifest.json").write_text(""),
        lambda path: (path / "manifest.json").write_text((path / "manifest.json").read_text().replace("old", "odd")),
    ],
)
def test_damage_is_named(harm, tmp_path):
    write(tmp_path / "step-1", "old")
    harm(tmp_path / "step-1")
    with pytest.raises(Damaged, match="step-1 is damaged"):
        Published.open(tmp_path / "step-1").verify()


def test_a_pruned_folder_is_gone_not_damaged(tmp_path):
    published = write(tmp_path / "step-1", "old")
    published.path.rename(tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError):
        published.verify()


def test_a_full_disk_publishes_nothing_and_says_how_much_is_needed(tmp_path):
    write(tmp_path / "step-1", "old")
    with pytest.raises(UserError, match=r"needs 1,000,000,000\.0 MB"), publish(tmp_path / "step-2", {}, 10**15):
        pass
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (
        pytest.raises(UserError, match=r"disk is full.*needs 2\.0 MB"),
        publish(tmp_path / "step-1", {}, 2 * 10**6) as folder,
    ):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            (folder / "a").write_bytes(bytes(2 * 10**6))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [Published.open(path).verify().meta for path in tmp_path.iterdir()] == [{"version": "old"}]


@pytest.mark.parametrize(
    "name",
    ["config.toml", "checkpoints/step-300/manifest.json", "scores/result-1/manifest.json", "status/trainer.json"],
)
def test_a_newer_format_is_refused(name, copy_of_finished):
    path = copy_of_finished / name
    path.write_text(path.read_text().replace('"format": 2', '"format": 3').replace("format = 2", "format = 3"))
    with pytest.raises(UserError, match=r"has format 3.*Upgrade ance"):
        api.status(copy_of_finished)


def test_a_torn_log_line_loses_only_itself(tmp_path):
    (tmp_path / "log").write_text(json.dumps({"event": "whole"}) + '\n{"event": "to')
    reader = EventReader(tmp_path / "log")
    assert [event["event"] for event in reader.read()] == ["whole"]
    writer = EventWriter(tmp_path / "log")
    writer.write("later")
    writer.close()
    assert [event["event"] for event in reader.read()] == ["opened", "later"]


def test_looking_at_one_s_own_lock_does_not_drop_it(tmp_path):
    lock = tmp_path / "trainer.lock"
    look = [sys.executable, "-P", "-c", f"from ance.shared.storage.locks import *; exit(is_held(Path({str(lock)!r})))"]
    with hold(lock):
        assert is_held(lock)
        assert subprocess.run(look).returncode == 1
    assert subprocess.run(look).returncode == 0


def test_a_listing_waits_for_a_vanished_run(copy_of_finished, tmp_path):
    checkpoints = History(Run(copy_of_finished)).checkpoints
    expected = list(checkpoints.list().readable)
    copy_of_finished.rename(tmp_path / "away")
    threading.Thread(target=lambda: (time.sleep(0.3), (tmp_path / "away").rename(copy_of_finished))).start()
    assert list(checkpoints.list().readable) == expected != []
