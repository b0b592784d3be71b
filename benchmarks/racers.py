"""One run of either side, from the start of its process to a saved model. Finished runs are kept and not repeated."""

import hashlib
import json
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from common import read_beir, write_beir

from ance import api

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Track:
    data: Path  # the folder of benchmark data
    kept: Path  # where results stay between calls

    def theirs(self, split: str | None, **job: object) -> list[dict]:
        """A result for each round; with no rounds, one for in-batch negatives alone."""
        out = self._folder("theirs", job)
        if not (out / "seconds.json").exists():
            whole = job | {"data": str(self.folder_of(job["data"])), "out": str(out)}
            started = _run_afresh(out, [sys.executable, HERE / "race_theirs.py", json.dumps(whole)])
            saved_at = json.loads((out / "saved_at.json").read_text())
            seconds = {f"round-{number}": when - started for number, when in enumerate(saved_at, 1)}
            (out / "seconds.json").write_text(json.dumps(seconds))
        return self._results(out, job, split)

    def ours(self, split: str | None, **job: object) -> dict:
        out, ance = self._folder("ours", job), Path(sys.executable).with_name("ance")
        if not (out / "seconds.json").exists():
            settings = [f"--set={key}={value}" for key, value in job["settings"].items()]
            started = _run_afresh(
                out,
                [ance, "run", out / "run", "--data", self.folder_of(job["data"]), "--model", job["model"], *settings],
                [ance, "export", out / "run", out / "model"],
            )
            (out / "seconds.json").write_text(json.dumps({"model": time.time() - started}))
            shutil.rmtree(out / "run")
        return self._results(out, job, split)[0]

    def folder_of(self, name: str) -> Path:
        """The set, with every tenth training query held out if it has no dev split, so that both sides train alike."""
        if (self.data / name / "qrels/dev.tsv").exists():
            return self.data / name
        if not (self.kept / name / "qrels/dev.tsv").exists():
            corpus, queries, qrels = read_beir(self.data / name)
            judged = qrels.pop("train")
            held = set(sorted({row[0] for row in judged})[::10])
            qrels["train"], qrels["dev"] = ([row for row in judged if (row[0] in held) == dev] for dev in (False, True))
            write_beir(self.kept / name, corpus.items(), queries.items(), qrels)
        return self.kept / name

    def _folder(self, side: str, job: dict) -> Path:
        return self.kept / f"{side}-{hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:12]}"

    def _results(self, out: Path, job: dict, split: str | None) -> list[dict]:
        """With no split, only the times."""
        seconds = json.loads((out / "seconds.json").read_text())
        if not split:
            return [{"seconds": taken} for taken in seconds.values()]
        if not (path := out / f"{split}.json").exists():
            data = self.folder_of(job["data"])
            results = [
                {"seconds": taken} | api.evaluate(data, out / model, split=split) for model, taken in seconds.items()
            ]
            path.write_text(json.dumps(results))
            said = (f"{result['nDCG@10']:.3f} after {result['seconds']:.0f} s;" for result in results)
            print(job, split, *said, file=sys.stderr, flush=True)
        return json.loads(path.read_text())


def _run_afresh(out: Path, *commands: list) -> float:
    """Returns when the first began."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    started = time.time()
    with (out / "log").open("w") as log:
        for command in commands:
            subprocess.run(command, stdout=log, stderr=log, check=True)
    return started
