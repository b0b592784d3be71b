"""ance's side of `speed.py`."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import timed

from ance import api
from ance.inferencer.refresh import Refresher
from ance.inferencer.results import Results
from ance.inferencer.search.precision import Sample, choose_precision
from ance.shared.devices.device import default_device
from ance.shared.devices.ranks import Ranks
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.policy import Task
from ance.shared.run.prepared import Prepared
from ance.shared.service.lending import Lending
from ance.shared.service.lifecycle import Service
from ance.shared.storage.publish import Published
from ance.trainer.batches.sampler import Sampler
from ance.trainer.step import Learner


def encode(run: Run, job: dict) -> dict:
    """From text, like the peer, although a refresh starts from token ids."""
    data = Prepared.open(run)
    encoder = data.encoder(default_device())
    sample = Sample.of(data)
    precision = choose_precision(encoder, sample, run.settings().mining)
    encoding = precision.encoding(encoder, sample)
    encoding(sample.passages, "passage")
    seconds, vectors = timed(lambda: encoding(data.corpus.texts, "passage").cpu(), job["repeats"])
    np.savez(job["vectors"], passages=vectors, queries=encoding(data.tokens.train, "query").cpu())
    result = {"seconds": seconds, "how": precision.arithmetic}
    if encoder.device.type == "cuda":
        from_ids, _ = timed(lambda: encoding(data.tokens.passages, "passage"), job["repeats"])
        result["tokens_per_second"] = len(data.tokens.passages.values) / from_ids
    return result


def refresh(run: Run, job: dict) -> dict:
    """All that the inferencer does for one checkpoint: load, encode, index, search, score dev, publish."""
    model = Published.open(run.part("model"))
    with Service(run, "inferencer").running() as service:
        refresher, results = Refresher(service, Ranks(default_device()), Lending(service)), Results(run)
        task = Task("start", 1, model.digest, generation=1)
        refresher(task)
        seconds, _ = timed(lambda: results.publish(task, refresher(task)), job["repeats"])
    return {"seconds": seconds}


def train(run: Run, job: dict) -> dict:
    data, settings, ranks = Prepared.open(run), run.settings(), Ranks(default_device())
    learner = Learner(data.encoder(ranks.device), data.tokens, settings, ranks)
    generation, sampler, times = Generation.load(data.bm25), Sampler(data, settings), []
    for step in range(job["warm_up"] + job["steps"]):
        learner.learn(sampler.draw(generation, step), step)
        if ranks.device.type == "cuda" and step + 1 in (job["warm_up"], job["warm_up"] + job["steps"]):
            torch.cuda.synchronize()
        times.append(time.perf_counter())
    return {"seconds": (times[-1] - times[job["warm_up"] - 1]) / job["steps"]}


def main() -> None:
    jobs = json.loads(Path(sys.argv[1]).read_text())
    with tempfile.TemporaryDirectory() as folder:
        first = jobs[0]
        settings = {"model.passage_tokens": first["tokens"], "train.batch_size": first["batch_size"]}
        # Random negatives, like the peer's, so that both see passages of the same lengths.
        settings |= {
            "train.dropout": first["dropout"],
            "mining.source": "random",
            "model.scoring": first.get("scoring", "single"),
        }
        api.prepare(folder, data=first["data"], model=first["model"], settings=settings)
        results = [globals()[job["work"]](Run(folder), job) for job in jobs]
    Path(sys.argv[1]).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
