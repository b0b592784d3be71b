"""What a refresh costs on this device, from encoding and searching a sample."""

import timeit
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ..shared.data.store import Dataset
from ..shared.metrics.measures import DEPTH
from ..shared.model.encoder import Encoder
from ..shared.settings.schema import MiningSettings
from .search.precision import Sample, choose_precision
from .search.top_k import Search, scan, shards_of

_SEARCHED = 50_000  # vectors that the search is timed on


class RefreshCost(NamedTuple):
    arithmetic: str
    seconds: float
    num_tokens: float
    hit_bytes: int
    memory: int  # beside the model's


def refresh_cost(encoder: Encoder, dataset: Dataset, sample: Sample, settings: MiningSettings) -> RefreshCost:
    corpus, train, dev = dataset.corpus, dataset.split("train"), dataset.split("dev")
    precision, num_queries = choose_precision(encoder, sample, settings), len(train) + len(dev)
    encoding = precision.encoding(encoder, sample, settings.token_budget)
    passages, queries = encoding(sample.passages, "passage"), encoding(sample.queries, "query")
    per_token = timeit.timeit(lambda: encoding(sample.passages, "passage"), number=1) / len(sample.passages.values)

    rows = np.arange(min(sample.corpus_size, max(len(passages), _SEARCHED // encoder.scorer.num_places("passage"))))
    vectors = passages[rows % len(passages)]
    search = Search(queries[torch.arange(min(1024, len(rows))) % len(queries)], min(settings.depth, len(rows)))
    scanning = partial(scan, vectors, rows, encoder.scorer, precision.index, [search], encoding.on_progress)
    per_pair = timeit.timeit(scanning, number=1) / (len(rows) * len(search.vectors))

    num_tokens = sample.num_corpus_tokens + sample.queries.lengths.mean() * num_queries
    hits = 8 * (len(train) * settings.depth + len(dev) * min(DEPTH, len(corpus)))
    shard = len(shards_of(corpus.distinct, settings.shard_size, encoder)[0])
    memory = 2 * hits + 2 * shard * passages[0].nbytes + num_queries * queries[0].nbytes
    seconds = per_token * num_tokens + per_pair * len(corpus.distinct) * num_queries
    return RefreshCost(precision.arithmetic, seconds, num_tokens, hits, memory)
