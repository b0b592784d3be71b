"""Runs many small training trials, side by side, and keeps each result so that a study can be resumed."""

import json
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass, field
from pathlib import Path

import variations
from common import read_beir

from ance import api
from ance.shared.devices.process import SUPERVISOR_VARIABLE

# Passage tokens and steps that suit the tiny model. The services take turns, so a result does not depend on the load.
SETS = {"medquad": (64, 400), "scifact": (128, 200), "nfcorpus": (128, 400)}
TOKENS = {name: tokens for name, (tokens, _) in SETS.items()} | {"squad": 128, "tldr": 64, "wordnet": 64}


@dataclass(frozen=True)
class Trial:
    data: str  # a set, or a set and a variation: "nfcorpus/hidden"
    # And "checkpoints": how many, if not five, where None leaves all automatic; or "halves", for one half-way.
    settings: dict = field(default_factory=dict)
    seed: int = 0
    split: str = "dev"
    extras: tuple[str, ...] = ()  # "oracle", "suspects", "zero-shot", "dev only"

    @property
    def key(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)


@dataclass(frozen=True)
class Lab:
    data: Path
    scratch: Path
    models: dict[str, str]  # "tiny", "minilm", "cross" -> a name or a folder

    def settings(self, trial: Trial) -> dict:
        name, own = trial.data.split("/")[0], dict(trial.settings)
        base = {"model.name": "tiny", "model.passage_tokens": TOKENS.get(name), "seed": trial.seed}
        if count := own.pop("checkpoints", 5):
            steps = own.get("train.steps") or SETS[name][1]
            base |= {"train.steps": steps, "train.checkpoint_every": steps // count}
            base |= {"train.warm_start_steps": steps // 5}
        if own.pop("halves", False):  # of the automatic steps
            half = -(-len(read_beir(self.data / name)[2]["train"]) // 64)
            base |= {"train.steps": 2 * half, "train.checkpoint_every": half, "train.warm_start_steps": half}
        return {key: self.models.get(value, value) for key, value in (base | {"mining.lag": 0} | own).items()}

    def base(self, data: str) -> Path:
        return self.scratch / data.replace("/", "-")

    def make_base(self, data: str, with_teacher: bool) -> None:
        """A prepared run, whose texts, tokens, BM25 and teacher's vectors the trials share."""
        name, _, variation = data.partition("/")
        folder = self.data / name
        if variation:
            folder = getattr(variations, variation)(folder, self.base(data).with_suffix(".data"))
        teacher = {"denoise.teacher": "minilm"} if with_teacher else {}
        settings = self.settings(Trial(data, teacher | {"train.steps": 2, "checkpoints": 2}))
        api.prepare(self.base(data), data=folder, settings=settings)
        if with_teacher:
            _train(self.base(data))

    def run(self, trial: Trial) -> dict:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            run, hidden = Path(folder, "run"), self.base(trial.data).with_suffix(".data") / "hidden.json"
            api.prepare(run, data=self.base(trial.data), settings=self.settings(trial))
            if "oracle" in trial.extras:
                variations.mask_hidden(run, hidden)
            started = time.perf_counter()
            _train(run)
            result = {"seconds": time.perf_counter() - started}
            result |= {f"dev {name}": value for name, value in api.status(run)["best"]["metrics"].items()}
            if "dev only" in trial.extras:
                return result
            model = api.export(run, Path(folder, "model"))
            result |= api.evaluate(run, model, split=trial.split)
            for other in SETS if "zero-shot" in trial.extras else ():
                found = result if other == trial.data else api.evaluate(self.base(other), model, split=trial.split)
                result |= {f"{other} {name}": found[name] for name in ("nDCG@10", "AUC", "F1")}
            if "suspects" in trial.extras:
                result |= variations.share_of_hidden(run, hidden)
        return result


def _train(run: Path) -> None:
    """Both services in this process, which saves starting two more."""
    with ThreadPoolExecutor(2) as threads:
        for service in as_completed([threads.submit(api.trainer, run), threads.submit(api.inferencer, run)]):
            if error := service.exception():
                traceback.print_exception(error)
                os.kill(os.getppid(), signal.SIGKILL)  # the other service would wait for ever; the workers follow


def run_trials(lab: Lab, trials: list[Trial], results: Path, num_workers: int) -> dict[str, dict]:
    done = dict(map(json.loads, results.read_text().splitlines())) if results.exists() else {}
    due = list({trial.key: trial for trial in trials if trial.key not in done}.values())
    needed = {trial.data for trial in due} | {name for trial in due if "zero-shot" in trial.extras for name in SETS}
    taught = {trial.data for trial in due if trial.settings.get("denoise.teacher") == "minilm"}
    os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = str(
        max(1, len(os.sched_getaffinity(0)) // num_workers)
    )
    os.environ[SUPERVISOR_VARIABLE] = str(os.getpid())
    with ProcessPoolExecutor(num_workers, multiprocessing.get_context("spawn")) as pool, results.open("a") as file:
        list(pool.map(lab.make_base, needed, [data in taught for data in needed]))
        futures = {pool.submit(lab.run, trial): trial for trial in due}
        for future in as_completed(futures):
            if future.exception():
                traceback.print_exception(future.exception())
                continue
            done[futures[future].key] = future.result()
            print(json.dumps([futures[future].key, future.result()]), file=file, flush=True)
    return done
