"""A dry run: what a run would cost on this machine, from the real data and a few real steps. Nothing is kept."""

import resource
import sys
import time
from typing import Any, Unpack

import numpy as np
import torch

from ..inferencer.search.precision import Precision, Sample, choose_precision
from ..inferencer.search.top_k import Search, scan, shards_of
from ..shared.data.builder import Purpose
from ..shared.data.store import Tokens
from ..shared.devices.device import refuse_unusable_gpus
from ..shared.devices.ranks import Ranks
from ..shared.errors import UserError
from ..shared.metrics.measures import DEPTH
from ..shared.model.encoder import Encoder
from ..shared.model.facts import facts_of
from ..shared.run.models import open_encoder
from ..shared.run.schedule import Schedule
from ..shared.run.space import peak_bytes
from ..shared.settings import automatic
from ..shared.settings.options import Request, gather_options, settings_from
from ..shared.settings.schema import Settings
from ..shared.settings.usage import refuse_idle
from ..trainer.batches.batch import Batch
from ..trainer.step import Learner
from .inputs import open_dataset

_SEARCHED = 50_000  # vectors that the search is timed on


def estimate(**request: Unpack[Request]) -> dict[str, Any]:
    """Seconds are for one process with this whole machine or GPU; sizes are in bytes."""
    settings = settings_from(gather_options(**request))
    if not settings.model.name:
        raise UserError("A dry run needs --data and --model.")
    refuse_idle(settings)
    refuse_unusable_gpus()
    dataset = open_dataset(settings.data, Purpose.to_train())
    dataset.check_for_training()
    corpus, train, dev = dataset.corpus, dataset.split("train"), dataset.split("dev")
    encoder = open_encoder(settings.model)
    settings = automatic.resolve(settings, dataset.sizes, facts_of(encoder))
    encoder.cut_at(settings.train.max_tokens)
    sample = Sample.of_texts(encoder, train, corpus)

    num_tokens = sample.num_corpus_tokens + sample.queries.lengths.mean() * (len(train) + len(dev))
    precision = choose_precision(encoder, sample, settings.mining)
    per_token, per_pair, passage_bytes, query_bytes = _time_refresh(encoder, precision, sample, settings)
    model = sum(parameter.nbytes for parameter in encoder.parameters())
    step, peak = _time_steps(encoder, sample, settings)
    hits = 8 * (len(train) * settings.mining.depth + len(dev) * min(DEPTH, len(corpus)))
    shard = len(shards_of(corpus.distinct, settings.mining.shard_size, encoder)[0])
    store = (
        sum(path.stat().st_size for path in dataset.folder.iterdir())
        + num_tokens * np.dtype(encoder.tokenizer.dtype).itemsize
    )
    return {
        "settings": settings.model_dump(exclude_none=True),
        "arithmetic": precision.arithmetic,
        "refresh_seconds": per_token * num_tokens + per_pair * len(corpus.distinct) * (len(train) + len(dev)),
        "step_seconds": step,
        "training_seconds": step * (settings.train.steps or 0),
        "trainer_memory": peak,
        "inferencer_memory": int(
            2 * model + 2 * hits + 2 * shard * passage_bytes + (len(train) + len(dev)) * query_bytes
        ),
        "disk": int(store + model + peak_bytes(Schedule.of(settings), model, hits)),
    }


def _time_refresh(
    encoder: Encoder, precision: Precision, sample: Sample, settings: Settings
) -> tuple[float, float, int, int]:
    """Seconds to encode a token and to score a pair, and the bytes of a passage's and of a query's vectors."""
    encoding = precision.encoding(encoder, sample, settings.mining.token_budget)
    passages, queries = encoding(sample.passages, "passage"), encoding(sample.queries, "query")
    per_token = _seconds(lambda: encoding(sample.passages, "passage")) / len(sample.passages.values)
    count = min(sample.corpus_size, max(len(passages), _SEARCHED // encoder.scorer.num_places("passage")))
    vectors = passages[torch.arange(count) % len(passages)]
    search = Search(queries[torch.arange(min(1024, count)) % len(queries)], min(settings.mining.depth, count))
    seconds = _seconds(
        lambda: scan(vectors, np.arange(count), encoder.scorer, precision.index, [search], lambda _: None)
    )
    return per_token, seconds / (count * len(search.vectors)), passages[0].nbytes, queries[0].nbytes


def _time_steps(encoder: Encoder, sample: Sample, settings: Settings) -> tuple[float, int]:
    """Seconds a step, and the most memory that this process or its GPU has held."""
    learner = Learner(encoder, Tokens(sample.passages, sample.queries, sample.queries), settings, Ranks(encoder.device))
    size, rng = settings.train.batch_size, np.random.default_rng(0)
    count = min(sample.corpus_size, size * (1 + settings.train.negatives))
    queries, passages = rng.integers(len(sample.queries), size=size), rng.integers(len(sample.passages), size=count)
    batch = Batch(queries, passages, np.zeros(size, int), np.tile(np.arange(count) > 0, (size, 1)).astype(np.float32))
    seconds = min(_seconds(lambda: learner.learn(batch, 0)) for _ in range(2))
    if encoder.device.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated()
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _seconds(action: Any) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started
