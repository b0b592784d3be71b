"""The negatives most likely to be relevant after all, with the reasons for thinking so."""

from dataclasses import dataclass

import numpy as np

from ...shared.run.directory import Run
from ...shared.run.generation import Generation
from ...shared.run.history import History
from ...shared.run.models import model_of
from ...shared.run.prepared import Prepared
from ...shared.run.reviews import Reviews

_SHORTLIST = 5  # times the number asked for, whose likeness to the positive is then measured
_MAX_PER_QUERY = 3


@dataclass(frozen=True)
class Suspect:
    query_id: str
    passage_id: str
    suspicion: float
    reasons: list[str]
    query: str
    positive: str
    passage: str


def find_suspects(run: Run, data: Prepared, limit: int) -> list[Suspect]:
    """From the newest generation, most suspect first, leaving out every pair that has a verdict."""
    if not (published := History(run).newest_generation()):
        return []
    newest = Generation.load(published)
    streaks, surges = (newest.arrays[name].astype(np.float32) for name in ("streaks", "surges"))
    rows = data.corpus.originals[newest.ranking.rows[:, : streaks.shape[1]]]
    doubts = 1 - newest.weights[:, : streaks.shape[1]].astype(np.float32)
    suspicion = 2 * doubts + (1 - 0.5**streaks) + surges
    is_settled = Reviews(run).verdicts().get(np.arange(len(rows)), rows) >= 0
    suspicion[is_settled | (rows != newest.ranking.rows[:, : streaks.shape[1]])] = 0  # copies and empty places too
    np.put_along_axis(suspicion, np.argsort(-suspicion, axis=1, kind="stable")[:, _MAX_PER_QUERY:], 0, 1)
    queries, ranks = np.nonzero(suspicion > 0.1)
    shortlist = np.argsort(-suspicion[queries, ranks], kind="stable")[: _SHORTLIST * limit]
    queries, ranks = queries[shortlist], ranks[shortlist]
    if not len(queries):
        return []

    positives, closeness = _closeness(run, data, queries, rows[queries, ranks])
    totals, found = suspicion[queries, ranks] + 2 * closeness, []
    for place in np.argsort(-totals, kind="stable")[:limit]:
        query, rank = pair = int(queries[place]), int(ranks[place])
        row, streak = int(rows[query, rank]), int(streaks[query, rank])
        reasons = {
            f"the evidence gives it a weight of {1 - doubts[pair]:.2f}": doubts[pair] > 0.5,
            f"has outranked the positive for {streak} generation{'s' * (streak > 1)}": streak > 0,
            f"its gradient share jumped by {surges[pair]:.2f}": surges[pair] > 0.1,
            "sits in the positives' cluster": closeness[place] > 0.5,
        }
        ids = data.train.ids[query], data.corpus.ids[row]
        texts = data.train.texts[query], data.corpus.texts[int(positives[place])], data.corpus.texts[row]
        held = [reason for reason, holds in reasons.items() if holds] or ["several weak signs"]
        found.append(Suspect(*ids, round(float(totals[place]) / 6, 3), held, *texts))
    return found


def _closeness(run: Run, data: Prepared, queries: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each suspect's nearest positive, and how near by the newest model: 0 at a cosine of 0.5, and 1 at 1."""
    import torch

    from ...shared.model.encoding import Encoding
    from ...shared.model.saved.saving import load_weights

    encoder = data.encoder(torch.device("cpu"))  # the GPUs are the services'
    run.patiently(lambda: load_weights(encoder, model_of(run, last=True).folder.path))
    positives = data.train.positives.take(queries)
    positives = positives.where(np.arange(len(positives.values)) - positives.offsets[positives.owners] < 4)
    needed, places = np.unique(np.concatenate([rows, positives.values]), return_inverse=True)
    vectors = Encoding(encoder)(data.tokens.passages, "passage", needed)
    vectors = encoder.scorer.summary(vectors).numpy()
    cosines = (vectors[places[positives.owners]] * vectors[places[len(rows) :]]).sum(1)
    nearest = np.lexsort((-cosines, positives.owners))[positives.offsets[:-1]]
    return positives.values[nearest], (2 * cosines[nearest] - 1).clip(0, 1)
