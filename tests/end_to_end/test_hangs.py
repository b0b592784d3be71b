"""A service that is stuck ends itself, and one that is frozen is replaced."""

import subprocess
import sys

import pytest
from toys import finish, start

from ance import api
from ance.api.supervisor import loop as supervisor
from ance.shared.errors import CrashLoop
from ance.shared.service import hangs

# A service without torch, and with a faster clock.
SERVICE = """
import os, signal, sys, time
from ance.shared.devices.process import own_this_process
from ance.shared.run.directory import Run
from ance.shared.service import hangs, heartbeat, lifecycle

hangs.TICK, hangs._GRACE, heartbeat._INTERVAL = 0.05, 0.2, 0.02
own_this_process()
with lifecycle.Service(Run(sys.argv[1]), "trainer").running() as service:
    service.heartbeat.advance(activity="training")
    {}
"""


@pytest.mark.parametrize(
    ("work", "size", "reason"),
    [
        ("time.sleep(60)", 1, "rank 0 made no progress"),
        ("with service.heartbeat.excused(): time.sleep(60)", 2, "rank 1 gave no sign of life"),
        ("with service.heartbeat.waiting('a checkpoint'): time.sleep(1)", 1, None),
        ("os.rename(sys.argv[1], away := sys.argv[1] + '-away'); time.sleep(1); os.rename(away, sys.argv[1])", 1, None),
        ("os.system(f'kill -STOP {os.getpid()}; sleep 1; kill -CONT {os.getpid()}'); time.sleep(0.1)", 1, None),
    ],
)
def test_a_service_ends_itself_if_it_or_a_peer_hangs_and_only_then(work, size, reason, prepare):
    run = prepare(machine__hung_after=0.3)
    process = start(SERVICE.format(work), run, command=[sys.executable, "-c"], env={"WORLD_SIZE": str(size)})
    err = finish(process, expect=int(bool(reason)), timeout=30)[1]
    assert not reason or (reason in err and reason in api.status(run)["problems"][0])


def test_the_supervisor_replaces_a_frozen_service(prepare, monkeypatch, caplog):
    run, real = prepare(machine__hung_after=0.3), subprocess.Popen
    frozen = [sys.executable, "-c", "import os; os.kill(os.getpid(), 19)"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: real(frozen, **options))
    monkeypatch.setattr(hangs, "_GRACE", 0)
    monkeypatch.setattr(supervisor, "STOP_GRACE", 0)
    monkeypatch.setattr(supervisor, "MAX_CRASHES", 2)
    with pytest.raises(CrashLoop, match="killed by signal 9"):
        api.run(run)
    assert caplog.text.count("The trainer is hung") == 2
