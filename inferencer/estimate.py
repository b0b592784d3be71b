"""What a pass over the corpus costs on this device, from encoding and searching a sample."""

import timeit
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ..shared.data.store import Dataset
from ..shared.metrics.measures import DEPTH
from ..shared.model.encoder import Encoder
from ..shared.model.encoding import Encoding
from ..shared.settings.schema import MiningSettings
from .scoring.rescore import THRESHOLD_DEPTH, may_settle
from .search.precision import Precision, Sample
from .search.top_k import Search, scan, shards_of

_SEARCHED = 50_000  # vectors that the search is timed on


class PassCosts(NamedTuple):
    """In seconds and bytes."""

    refresh: float
    scoring_start: float
    scoring_trained: float
    a_token: float
    hit_bytes: int
    memory: int  # beside the model's


def pass_costs(
    encoder: Encoder, dataset: Dataset, sample: Sample, settings: MiningSettings, precision: Precision
) -> PassCosts:
    corpus, train, dev = dataset.corpus, dataset.split("train"), dataset.split("dev")
    encoding, exact = (
        own.encoding(encoder, sample, settings.token_budget) for own in (precision, Precision.plain(encoder.device))
    )
    passages, queries = encoding(sample.passages, "passage"), encoding(sample.queries, "query")

    def a_text(own: Encoding, count: int) -> float:
        rows = np.arange(len(sample.passages))[:count]
        seconds = min(timeit.repeat(partial(own, sample.passages, "passage", rows), number=1, repeat=2))
        return seconds * sample.passages.lengths.mean() / sample.passages.lengths_of(rows).sum()

    def a_search(depth: int) -> float:
        rows = np.arange(min(sample.corpus_size, max(len(passages), _SEARCHED // encoder.scorer.num_places("passage"))))
        search = Search(queries[torch.arange(min(512, len(rows))) % len(queries)], min(depth, len(rows)))
        vectors = passages[rows % len(passages)]
        scanning = partial(scan, vectors, rows, encoder.scorer, precision.index, [search], encoding.on_progress)
        encoding_it = fast * sample.queries.lengths.mean() / sample.passages.lengths.mean()
        return encoding_it + timeit.timeit(scanning, number=1) / len(search.vectors) * sample.corpus_size / len(rows)

    fast, slow = a_text(encoding, 256), a_text(exact, 64)
    searching_dev = len(dev) * a_search(DEPTH)

    def scoring(step: int) -> float:
        num_rescored = len(dev) * (THRESHOLD_DEPTH if step else 3)
        is_settled = may_settle(settings, len(corpus), len(dev), step)
        return searching_dev + (
            fast * sample.corpus_size + slow * num_rescored if is_settled else slow * sample.corpus_size
        )

    hits = 8 * (len(train) * settings.depth + len(dev) * min(DEPTH, len(corpus)))
    shard = len(shards_of(corpus.distinct, settings.shard_size, encoder)[0])
    memory = 2 * hits + 2 * shard * passages[0].nbytes + (len(train) + len(dev)) * queries[0].nbytes
    refresh = fast * sample.corpus_size + searching_dev + len(train) * a_search(settings.depth)
    return PassCosts(refresh, scoring(0), scoring(1), fast / sample.passages.lengths.mean(), hits, memory)
