"""Mining hard negatives with a model, without a run directory."""

import numpy as np

from ..shared.data.answers import search_depth, without_answers
from ..shared.data.ranking import Ranking
from ..shared.data.store import Corpus, Split
from ..shared.model.encoder import Encoder
from ..shared.progress import ProgressLog
from ..shared.settings.schema import MiningSettings
from .search.precision import MIN_PASSAGES_TO_APPROXIMATE, Precision, Sample, choose_precision
from .search.top_k import Search, retrieve


def mine(encoder: Encoder, split: Split, corpus: Corpus, settings: MiningSettings) -> Ranking:
    sample = Sample.of_texts(encoder, split, corpus)
    is_large = len(corpus) >= MIN_PASSAGES_TO_APPROXIMATE
    precision = choose_precision(encoder, sample, settings) if is_large else Precision.plain(encoder.device)
    encoding = precision.encoding(encoder, sample, settings.token_budget)
    search = Search.of_split(encoding(split.texts, "query"), split, corpus, search_depth(split, settings.depth), True)
    encoding.on_progress = ProgressLog("Passages encoded", len(corpus.distinct))
    retrieve(encoding, precision.index, corpus.texts, corpus.distinct, [search], settings.shard_size)
    ranking = search.ranking(corpus, search_depth(split, settings.depth))
    return without_answers(ranking, split, np.arange(len(split)), corpus, settings.depth)
