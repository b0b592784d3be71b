"""Negatives for use elsewhere: a run's own, or those of one refresh without training."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ..shared.data.building.purpose import Purpose
from ..shared.data.ranking import NOTHING
from ..shared.data.writers import FORMATS, Format, mined_rows
from ..shared.errors import UserError
from ..shared.prepare.request import with_donor_settings
from ..shared.run.generation import Generation
from ..shared.run.history import History
from ..shared.run.models import open_encoder
from ..shared.settings.options import Request, flatten, gather_options, locations_of, settings_from
from ..shared.settings.usage import READING, refuse_unused
from ..shared.storage.outputs import writing
from ..shared.storage.publish import Published
from .inputs import open_dataset, open_run

_USED = ("model.", "mining.depth", "mining.precision", "mining.shard_size", "mining.token_budget")


def mine(
    out: str | Path,
    *,
    format: Format = "sentence-transformers",
    negatives: int | None = None,
    split: str = "train",
    **request: Unpack[Request],
) -> int:
    """Write each query's hardest `negatives` (by default `mining.depth`) as JSON Lines. Returns the number of lines."""
    settings, given = (
        settings_from(with_donor_settings(gather_options(**request))),
        flatten(request.get("settings") or {}),
    )
    refuse_unused(given, "`ance mine`", *READING, *_USED)
    if format not in FORMATS or not settings.model.name:
        raise UserError(f"Mining needs a model, and one of these formats: {', '.join(FORMATS)}.")
    if negatives is not None and not 1 <= negatives <= 10_000:
        raise UserError(f"Cannot mine {negatives} negatives a query. Ask for 1 to 10,000.")
    if "mining.depth" in given and negatives not in (None, settings.mining.depth):
        raise UserError("--negatives takes the place of mining.depth. Leave one out.")
    mining, count = settings.mining.model_copy(update={"depth": negatives or settings.mining.depth}), 0
    with writing(out, locations_of(settings)) as file:
        dataset = open_dataset(settings.data, Purpose.to_mine(split))
        corpus, queries = dataset.corpus, dataset.split(split)

        from ..inferencer.mine import mine as mine_ranking

        ranking = mine_ranking(open_encoder(settings.model), queries, corpus, mining)
        for row in mined_rows(format, ranking, queries, corpus, mining.depth):
            file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
            count += 1
    return count


def negatives(run: str | Path, generation: int | None = None) -> Iterator[dict[str, Any]]:
    """Each training query's negatives, hardest first; by default from the newest generation."""
    directory, data = open_run(run)

    def load() -> Generation:
        kept = [0, *(own.generation for own in History(directory).state().generations.values())]
        if generation is not None and generation not in kept:
            raise UserError(
                f"{directory.root} has no generation {generation}. Choose from: {', '.join(map(str, kept))}."
            )
        return Generation.load(
            Published.open(directory.generation(kept[-1] if generation is None else generation)).verify()
        )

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
