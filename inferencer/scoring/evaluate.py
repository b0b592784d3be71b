"""Scoring a model on judged queries."""

from torch import Tensor

from ...shared.data.ranking import Ranking
from ...shared.data.store import Corpus, Split
from ...shared.metrics.auc import AUC_DEPTH
from ...shared.metrics.measures import DEPTH, Pool, Scored
from ...shared.model.encoder import Encoder
from ...shared.model.encoding import Encoding
from ...shared.progress import ProgressLog
from ...shared.run.state import Score
from ...shared.settings.schema import MiningSettings, Settings
from ..search.index import plain_index
from ..search.top_k import Search, retrieve

_SPREAD = 0.2  # of one query's change between two checkpoints


def rank(encoder: Encoder, split: Split, corpus: Corpus, settings: MiningSettings) -> Ranking:
    """In float32, without a run directory."""
    encoding = Encoding(encoder, token_budget=settings.token_budget)
    search = evaluation_search(encoding(split.texts, "query"), split, corpus)
    encoding.on_progress = ProgressLog("Passages encoded", len(corpus.distinct))
    retrieve(encoding, plain_index(encoder.device), corpus.texts, corpus.distinct, [search], settings.shard_size)
    return search.ranking(corpus)


def evaluation_search(vectors: Tensor, split: Split, corpus: Corpus) -> Search:
    """Deep enough for every metric: the AUC needs its negatives beyond all the positives."""
    depth = max(DEPTH, AUC_DEPTH + int(split.positives.lengths.max()))
    return Search.of_split(vectors, split, corpus, depth, negatives_only=False)


def noise_of(split: Split, metric: str) -> float:
    """About the standard error of the difference between two checkpoints. The deeper metrics move far less."""
    return _SPREAD / len(split) ** 0.5 if metric in ("nDCG@10", "RR@10", "AP") else 0.0


def as_served(whole: Scored | None, cut: Scored | None, settings: Settings) -> tuple[Score, Pool]:
    """From a model's exact scores at its own length and at training's. The shorter is served only if it is better."""
    metric = settings.mining.metric
    served = max(filter(None, (whole, cut)), key=lambda scored: scored.metrics[metric])
    max_tokens = settings.train.max_tokens if whole and served is cut else None
    return Score(served.metrics, False, cut.metrics[metric] if cut else None, max_tokens), served.pool
