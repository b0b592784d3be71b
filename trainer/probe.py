"""The evidence that mining is worth its cost: what the same few queries teach against each kind of negative."""

from dataclasses import replace

import numpy as np

from ..shared.data.ranking import NOTHING
from ..shared.run.generation import Generation
from ..shared.run.order import queries_at
from ..shared.run.prepared import Prepared
from ..shared.settings.schema import Settings
from .batches.sampler import Sampler
from .step import Learner

MIN_STEPS_BETWEEN = 100  # so that probing, which costs about one step, takes a hundredth of the time at most


def probe(
    learner: Learner, data: Prepared, settings: Settings, mined: Generation, step: int, num_ranks: int
) -> dict[str, dict[str, float]]:
    """Loss and gradient norm, without in-batch negatives, which would be the same for all three. Nothing is learnt."""
    size = max(num_ranks, settings.train.passages_a_step // 6)
    train = settings.train.model_copy(
        update={"batch_size": size, "negatives": 1, "loss": "pairwise", "repeat_damping": 0, "group": 1}
    )
    found, bm25 = {}, Generation.load(data.bm25)
    queries = queries_at(settings.model_copy(update={"train": train}), step, len(data.train))
    if (bm25.ranking.rows[queries, 0] == NOTHING).mean() > 0.5:
        step = 0  # on a large corpus, BM25 has searched only the first queries
    for name, source, generation in (("random", "random", bm25), ("BM25", "bm25", bm25), ("mined", "ance", mined)):
        own = settings.model_copy(
            update={"train": train, "mining": settings.mining.model_copy(update={"source": source})}
        )
        batch = Sampler(data, own).draw(replace(generation, promoted=None), step)
        figures = {
            "loss": learner.backpropagate(batch, step).item(),
            "grad_norm": learner.optimizer.gradient_norm().item(),
        }
        learner.optimizer.discard_gradients()
        if np.isfinite(list(figures.values())).all():
            found[name] = figures
    return found
