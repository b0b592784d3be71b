"""A dry run: what a run would cost on this machine, from the real data and a few real steps. Nothing is kept."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ..inferencer.estimate import refresh_cost
from ..inferencer.search.precision import Sample
from ..shared.data.building.purpose import Purpose
from ..shared.data.store import Tokens
from ..shared.devices.device import refuse_unusable_gpus
from ..shared.errors import UserError
from ..shared.model.facts import facts_of
from ..shared.prepare.request import settings_for
from ..shared.run.directory import Run
from ..shared.run.models import open_encoder
from ..shared.run.schedule import Schedule
from ..shared.service.space import peak_bytes
from ..shared.settings import automatic
from ..shared.settings.options import Request, gather_options, settings_from
from ..shared.settings.usage import refuse_idle
from ..trainer.estimate import step_cost
from .inputs import open_dataset


def estimate(run: str | Path | None = None, **request: Unpack[Request]) -> dict[str, Any]:
    """Seconds are for one process with this whole machine or GPU; sizes are in bytes. A `run` is not changed."""
    options = gather_options(**request)
    settings = settings_for(Run(run), options) if run else settings_from(options)
    if not settings.model.name:
        raise UserError("A dry run needs --data and --model.")
    refuse_idle(settings)
    refuse_unusable_gpus()
    dataset = open_dataset(settings.data, Purpose.to_train())
    dataset.check_for_training()
    encoder = open_encoder(settings.model)
    settings = automatic.resolve(settings, dataset.sizes, facts_of(encoder))
    encoder.cut_at(settings.train.max_tokens)
    sample = Sample.of_texts(encoder, dataset.split("train"), dataset.corpus)

    refresh = refresh_cost(encoder, dataset, sample, settings.mining)
    tokens = Tokens(sample.passages, sample.queries, sample.queries)
    step, peak = step_cost(encoder, tokens, sample.corpus_size, settings)
    model = sum(parameter.nbytes for parameter in encoder.parameters())
    texts = sum(path.stat().st_size for path in dataset.folder.iterdir())
    store = texts + refresh.num_tokens * np.dtype(encoder.tokenizer.dtype).itemsize
    return {
        "settings": settings.model_dump(exclude_none=True),
        "arithmetic": refresh.arithmetic,
        "refresh_seconds": refresh.seconds,
        "step_seconds": step,
        "training_seconds": step * (settings.train.steps or 0),
        "trainer_memory": peak,
        "inferencer_memory": 2 * model + refresh.memory,
        "disk": int(store + model + peak_bytes(Schedule.of(settings), model, refresh.hit_bytes)),
    }
