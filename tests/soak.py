"""The long failure tests: `make soak`. `test_failures.py` runs a short version of each."""

import argparse
import contextlib
import random
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from toys import QUICK, ance, finish, flags, make_data, make_model, start, wait_for

from ance import api

LAGGED = QUICK | {"train.steps": 160, "train.dropout": 0.1, "mining.lag": 1, "mining.shard_size": 100}
IMPATIENT = {"machine.hung_after": 2}


def weights(run, step=None):
    step = step or api.status(run)["steps"]
    return (run / f"checkpoints/step-{step}/model.safetensors").read_bytes()


def services_of(supervisor):
    found = []
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(supervisor.pid).children():
            if "ance.api.services" in (words := child.cmdline()):
                found.append((words[words.index("ance.api.services") + 1], child))
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def size_of(path):
    return path.stat().st_size if path.exists() else 0


def freeze(process):
    """Until something has noticed, and has killed it."""
    process.suspend()
    wait_for(lambda: is_gone(process), timeout=200)


def run_with_kills(run, arguments, max_kills, rng, share_frozen=0):
    """Kill until the run ends or `max_kills` is reached; then let it finish. Returns who was killed doing what."""
    kills, supervisor, log = Counter(), start("run", run, *arguments), run / "logs/steps.jsonl"
    while kills.total() < max_kills:
        wait_for(lambda supervisor=supervisor: supervisor.poll() is not None or services_of(supervisor))
        is_working = False
        if not kills:  # at some point in prepare
            part = rng.choice(["data", "data/texts", "data/model", "data/tokens"])
            wait_for(lambda part=part: (run / part).exists())
        elif rng.random() < 0.15:  # while a service is starting
            time.sleep(rng.random() * 2)
        else:  # while there is work to interrupt
            size, is_working = size_of(log), True
            wait_for(
                lambda size=size, supervisor=supervisor: supervisor.poll() is not None or size_of(log) > size + 200
            )
            time.sleep(rng.random() * 0.15)
        if supervisor.poll() == 0:
            break
        services, phase = services_of(supervisor), "" if (run / "config.toml").exists() else " in prepare"
        if supervisor.poll() is not None:
            assert "Giving up" in finish(supervisor, expect=1)[1]
            supervisor = start("run", run, *arguments)
        elif services and rng.random() < 0.75:
            name, victim = rng.choice(services)
            with contextlib.suppress(psutil.NoSuchProcess):
                is_frozen = is_working and share_frozen and rng.random() < share_frozen
                freeze(victim) if is_frozen else victim.kill()
                kills[name + phase + " frozen" * bool(is_frozen)] += 1
        else:
            supervisor.kill()
            supervisor.communicate()
            kills["supervisor" + phase] += 1
            wait_for(lambda services=services: all(is_gone(process) for _, process in services), timeout=5)
            supervisor = start("run", run, *arguments)
    err = supervisor.communicate(timeout=240)[1]
    if supervisor.returncode:
        assert "Giving up" in err, err
        ance("run", run, *arguments)
    return kills


def outcome(run):
    status = api.status(run)
    history = [
        [refresh[key] for key in ("source_step", "generation", "adopted_at_step", "metrics")]
        for refresh in status["refreshes"]
    ]
    return status["state"], history, status["best"], weights(run)


def footprints(run, arguments, num_refreshes):
    """Memory, open files and disk at each tenth of a run that refreshes at every step."""
    settings = QUICK | {
        "train.steps": num_refreshes + 1,
        "train.checkpoint_every": 1,
        "train.warm_start_steps": 1,
        "mining.lag": 1,
    }
    supervisor, found = start("run", run, *arguments, *flags(settings)), []
    for tenth in range(1, 10):
        wait_for(
            lambda tenth=tenth: any(
                int(path.name[4:]) >= num_refreshes * tenth // 10 for path in run.glob("negatives/gen-*")
            )
        )
        services = [process for _, process in sorted(services_of(supervisor), key=lambda pair: pair[0])]
        disk = 0
        for path in run.glob("[cnbw]*/**/*"):
            with contextlib.suppress(FileNotFoundError):
                disk += path.stat().st_size
        found.append(
            {
                "MB": [p.memory_info().rss // 10**6 for p in services],
                "files": [p.num_fds() for p in services],
                "disk MB": disk / 1e6,
            }
        )
    finish(supervisor)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--refreshes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=2, help="for each service")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, rng, kills, num_runs = Path(scratch), random.Random(options.seed), Counter(), 0
        inputs = ["--data", make_data(root / "data"), "--model", make_model(root / "model")]
        layout = {"machine.trainer_ranks": options.ranks, "machine.inferencer_ranks": options.ranks}
        arguments = [*inputs, *flags(LAGGED | IMPATIENT | layout)]
        ance("run", root / "calm", *arguments)
        while kills.total() < options.kills:
            kills += run_with_kills(root / "killed", arguments, options.kills - kills.total(), rng, 0.4)
            assert outcome(root / "killed") == outcome(root / "calm")
            shutil.rmtree(root / "killed")
            num_runs += 1
            print(
                f"{kills.total()} kills in {num_runs} runs, all ending as the calm one did: {dict(kills)}", flush=True
            )
        if options.refreshes:
            found = footprints(root / "long", inputs, options.refreshes)
            print(f"Inferencer and trainer at each tenth of {options.refreshes} refreshes:", *found, sep="\n")
            for early, late in zip(
                found[5]["MB"], found[-1]["MB"], strict=True
            ):  # after the allocator and caches settle
                assert late < 1.03 * early
            assert max(found[-1]["files"]) < max(found[1]["files"]) + 10
            assert found[-1]["disk MB"] < 1.5 * found[1]["disk MB"]


if __name__ == "__main__":
    main()
