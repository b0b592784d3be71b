"""A dry run: what a run would cost on this machine, from the real data and a few real steps. Nothing is kept."""

import resource
import sys
import time
from typing import Any, Unpack

import numpy as np
import torch

from ..inferencer.backend import Backend, Sample, choose_backend
from ..inferencer.retrieve import Search, scan, shards_of
from ..shared import defaults
from ..shared.data.store import Tokens
from ..shared.encoder.model import Encoder
from ..shared.errors import UserError
from ..shared.metrics import DEPTH
from ..shared.options import gather_options, settings_from
from ..shared.ranks import Ranks
from ..shared.settings import Settings
from ..trainer.drawing import Examples
from ..trainer.learner import Learner
from .inputs import open_dataset, open_encoder
from .request import Request

_SEARCHED = 50_000  # vectors that the search is timed on


def estimate(**request: Unpack[Request]) -> dict[str, Any]:
    """Seconds are for one process with this whole machine or GPU; sizes are in bytes."""
    settings = settings_from(gather_options(**request))
    if not settings.model.name:
        raise UserError("A dry run needs --data and --model.")
    dataset = open_dataset(settings.data, None)
    corpus, train, dev = dataset.corpus, dataset.split("train"), dataset.split("dev")
    encoder = open_encoder(settings.model, defaults.MAX_AUTOMATIC_TOKENS)
    settings = defaults.resolve(settings, dataset, encoder.facts())
    sample = Sample.of_texts(encoder, train, corpus)

    num_tokens = sample.num_corpus_tokens + sample.queries.lengths.mean() * (len(train) + len(dev))
    backend = choose_backend(encoder, sample, settings.mining)
    per_token, per_pair, passage_bytes, query_bytes = _time_refresh(encoder, backend, sample, settings)
    model = sum(parameter.nbytes for parameter in encoder.parameters())
    step, peak = _time_steps(encoder, sample, settings)
    hits = 8 * (len(train) * settings.mining.depth + len(dev) * min(DEPTH, len(corpus)))
    shard = len(shards_of(corpus.distinct, settings.mining.shard_size, encoder)[0])
    lag = settings.mining.lag
    num_kept = (
        2 + 2 * (settings.mining.max_staleness or 0) // (settings.train.checkpoint_every or 1)
        if lag is None
        else 2 * lag + 4
    )
    store = (
        sum(path.stat().st_size for path in dataset.folder.iterdir())
        + num_tokens * np.dtype(encoder.tokenizer.dtype).itemsize
    )
    return {
        "settings": settings.model_dump(exclude_none=True),
        "arithmetic": backend.arithmetic,
        "refresh_seconds": per_token * num_tokens + per_pair * len(corpus.distinct) * (len(train) + len(dev)),
        "step_seconds": step,
        "training_seconds": step * (settings.train.steps or 0),
        "trainer_memory": peak,
        "inferencer_memory": int(
            2 * model + 2 * hits + 2 * shard * passage_bytes + (len(train) + len(dev)) * query_bytes
        ),
        "disk": int(store + 3 * model + num_kept * (3 * model + hits) + 3 * hits),
    }


def _time_refresh(
    encoder: Encoder, backend: Backend, sample: Sample, settings: Settings
) -> tuple[float, float, int, int]:
    """Seconds to encode a token and to score a pair, and the bytes of a passage's and of a query's vectors."""
    encoding = backend.encoding(encoder, sample, settings.mining.token_budget)
    passages, queries = encoding(sample.passages, "passage"), encoding(sample.queries, "query")
    per_token = _seconds(lambda: encoding(sample.passages, "passage")) / len(sample.passages.values)
    count = min(sample.corpus_size, max(len(passages), _SEARCHED // encoder.recipe.num_places("passage")))
    vectors = passages[torch.arange(count) % len(passages)]
    search = Search(queries[torch.arange(min(1024, count)) % len(queries)], min(settings.mining.depth, count))
    seconds = _seconds(lambda: scan(vectors, np.arange(count), backend.index, [search], lambda _: None))
    return per_token, seconds / (count * len(search.vectors)), passages[0].nbytes, queries[0].nbytes


def _time_steps(encoder: Encoder, sample: Sample, settings: Settings) -> tuple[float, int]:
    """Seconds a step, and the most memory that this process or its GPU has held."""
    learner = Learner(encoder, Tokens(sample.passages, sample.queries, sample.queries), settings, Ranks(encoder.device))
    size, rng = settings.train.batch_size, np.random.default_rng(0)
    count = min(sample.corpus_size, size * (1 + settings.train.negatives))
    queries, passages = rng.integers(len(sample.queries), size=size), rng.integers(len(sample.passages), size=count)
    examples = Examples(
        queries, passages, np.zeros(size, int), np.tile(np.arange(count) > 0, (size, 1)).astype(np.float32)
    )
    seconds = min(_seconds(lambda: learner.learn(examples, 0)) for _ in range(2))
    if encoder.device.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated()
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _seconds(action: Any) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started
