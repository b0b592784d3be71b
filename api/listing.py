"""A generation of negatives, with ids in place of rows."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..shared.errors import UserError
from ..shared.generation import Generation
from ..shared.ranking import NOTHING
from ..shared.run.history import History
from .inputs import open_run


def negatives(run: str | Path, generation: int | None = None) -> Iterator[dict[str, Any]]:
    """Each training query's negatives, hardest first; by default from the newest generation."""
    directory, data = open_run(run)

    def load() -> Generation:
        kept = {0: data.bm25} | History(directory).generations()
        if generation is not None and generation not in kept:
            raise UserError(
                f"{directory.root} has no generation {generation}. Choose from: {', '.join(map(str, kept))}."
            )
        return Generation.load(kept[max(kept) if generation is None else generation].verify())

    loaded = directory.patiently(load)
    passage_id = functools.lru_cache(1 << 20)(data.corpus.ids.__getitem__)
    lists = zip(data.train.ids, loaded.ranking.rows, loaded.ranking.scores, loaded.weights, strict=True)
    for query, rows, scores, weights in lists:
        count = np.count_nonzero(rows != NOTHING)
        yield {
            "query_id": query,
            "negative_ids": list(map(passage_id, rows[:count].tolist())),
            "scores": scores[:count].astype(float).round(6).tolist(),
            "weights": weights[:count].astype(float).round(4).tolist(),
        }
