"""Retrieval metrics: trec_eval's own numbers, and the pool of scores behind the AUC and the threshold."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pytrec_eval

from ..data.ranking import NOTHING, Ranking
from ..data.store import Corpus, Split
from .auc import AUC_DEPTH, pooled_auc
from .levels import best_share, level_of

DEPTH = 1000

Qrels = Mapping[str, Mapping[str, int]]
TrecRun = Mapping[str, Mapping[str, float]]

_MEASURES = {
    "nDCG@10": "ndcg_cut_10",
    "RR@10": "recip_rank",
    "R@100": "recall_100",
    "R@1000": "recall_1000",
    "AP": "map",
}


class Pool(NamedTuple):
    """The scores of all queries together."""

    positives: np.ndarray
    negatives: np.ndarray  # each query's 500 best non-positives
    retrieved: np.ndarray  # the positives that rank among those
    levels: tuple[np.ndarray, ...] = ()  # for each of the three, that of each score's query
    best_share: float = 0.0

    @property
    def parts(self) -> dict[str, np.ndarray]:
        return {"positives": self.positives, "negatives": self.negatives, "retrieved": self.retrieved}

    def levelled(self, share: float) -> "Pool":
        scores = (own - share * level for own, level in zip(self.parts.values(), self.levels, strict=True))
        return Pool(next(scores), next(scores), next(scores))

    @property
    def auc(self) -> float:
        return pooled_auc(self.positives, self.negatives)


class Scored(NamedTuple):
    metrics: dict[str, float]
    pool: Pool


def score_ranking(ranking: Ranking, split: Split, corpus: Corpus, min_grade: int) -> Scored:
    ranking = ranking.without_itself(split)
    is_positive = split.positives.contains(ranking.rows)
    # Nothing below the last judged hit changes a metric, and naming those passages would take most of the time.
    is_judged = is_positive | split.verified.contains(ranking.rows) if min_grade > 1 else is_positive
    floor = np.where(is_judged, ranking.scores, np.inf).min(1, keepdims=True)
    lengths = (ranking.scores >= floor).sum(1).tolist()
    names = {row: corpus.ids[row] for row in np.unique(ranking.rows[ranking.scores >= floor]).tolist()}
    run = {
        query: dict(zip(map(names.__getitem__, rows[:length].tolist()), scores[:length].tolist(), strict=True))
        for query, rows, scores, length in zip(split.ids, ranking.rows, ranking.scores, lengths, strict=True)
    }
    num_relevant = sum(grade >= min_grade for grades in split.qrels.values() for grade in grades.values())
    pool = _pool(ranking, split, is_positive, num_relevant)
    return Scored(trec_metrics(split.qrels, run, min_grade) | {"AUC": pool.auc}, pool)


def _pool(ranking: Ranking, split: Split, is_positive: np.ndarray, num_relevant: int) -> Pool:
    """A positive whose passage or query is missing ranks below everything, as it does in a TREC run."""
    missing = np.full(num_relevant - len(ranking.positive_scores), -np.inf, np.float32)
    is_negative = ~is_positive & (ranking.rows != NOTHING)
    is_within = is_negative.cumsum(1) <= AUC_DEPTH
    negatives, retrieved, levels = is_negative & is_within, is_positive & is_within, level_of(ranking.scores)
    of_positives = np.append(levels[split.positives.owners], np.zeros_like(missing))
    return Pool(
        np.append(ranking.positive_scores, missing),
        ranking.scores[negatives],
        ranking.scores[retrieved],
        (of_positives, levels.repeat(negatives.sum(1)), levels.repeat(retrieved.sum(1))),
        best_share(ranking.scores, is_positive),
    )


def score_run(qrels: Qrels, run: TrecRun, min_grade: int) -> dict[str, float]:
    """A positive that the run does not list ranks below everything in the AUC."""
    positives, negatives = [], []
    for query, grades in qrels.items():
        scores = run.get(query, {})
        relevant = {passage for passage, grade in grades.items() if grade >= min_grade}
        positives += [scores.get(passage, -np.inf) for passage in relevant]
        negatives += sorted((score for passage, score in scores.items() if passage not in relevant))[-AUC_DEPTH:]
    return trec_metrics(qrels, run, min_grade) | {"AUC": pooled_auc(np.array(positives), np.array(negatives))}


def trec_metrics(qrels: Qrels, run: TrecRun, min_grade: int) -> dict[str, float]:
    """Means over every judged query: one that the run leaves out scores 0, as under `trec_eval -c`."""
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, set(_MEASURES.values()), relevance_level=min_grade)
    results = evaluator.evaluate({query: scores for query, scores in run.items() if scores}).values()
    for result in results:
        if result["recip_rank"] < 0.1:
            result["recip_rank"] = 0.0
    return {name: sum(result[measure] for result in results) / len(qrels) for name, measure in _MEASURES.items()}
