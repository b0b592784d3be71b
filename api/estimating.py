"""A dry run: what a run would cost on this machine, from the real data and a few real steps. Nothing is kept."""

import math
import time
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ..inferencer.estimate import PassCosts, pass_costs
from ..inferencer.scoring.blend import LEAST_QUERIES, NUM_CANDIDATES, SHARE_OF_TRAINING
from ..inferencer.search.precision import Sample, choose_precision
from ..shared.data.building.purpose import Purpose
from ..shared.data.store import Dataset, Tokens
from ..shared.devices.device import refuse_unusable_gpus
from ..shared.devices.machine import visible_gpus
from ..shared.errors import UserError
from ..shared.model.encoder import Encoder
from ..shared.model.facts import facts_of
from ..shared.prepare.cost import preparing_seconds
from ..shared.prepare.request import settings_for
from ..shared.run.directory import Run
from ..shared.run.models import open_encoder
from ..shared.run.schedule import FreeAdoption, Schedule
from ..shared.service.space import peak_bytes
from ..shared.settings import automatic
from ..shared.settings.options import Request, gather_options, settings_from
from ..shared.settings.schema import ModelSettings, Settings
from ..shared.settings.usage import refuse_idle
from ..trainer.estimate import step_cost
from .inputs import open_dataset
from .supervisor.workload import passages_a_step

_START_SECONDS = 6.0  # for the services to import and load
# Of the passes that may follow the last step's, so many are usual.
_EARLIER_LEADERS, _BLENDS_SCORED, _BLENDS_TRIED = 0.3, 0.5, 4


def estimate(run: str | Path | None = None, **request: Unpack[Request]) -> dict[str, Any]:
    """`seconds` is for a whole `ance run` on this machine. The other times are for one process with all the cores or
    one GPU, and sizes are in bytes. A `run` is not changed.
    """
    options = gather_options(**request)
    settings = settings_for(Run(run), options) if run else settings_from(options)
    if not settings.model.name:
        raise UserError("A dry run needs --data and --model.")
    refuse_idle(settings)
    refuse_unusable_gpus()
    started, dataset = time.perf_counter(), open_dataset(settings.data, Purpose.to_train())
    reading, is_changed = time.perf_counter() - started, settings.model.model_dump(exclude_none=True, exclude={"name"})
    dataset.check_for_training()
    encoder = open_encoder(settings.model)
    settings = automatic.resolve(settings, dataset.sizes, facts_of(encoder))
    preparing = reading + preparing_seconds(dataset, encoder, settings)
    whole, sample = _sample(encoder, dataset), _sample(encoder, dataset, settings.train.max_tokens)
    precision = choose_precision(encoder, sample, settings.mining)

    def costs_of(model: Encoder, sample: Sample) -> PassCosts:
        return pass_costs(model, dataset, sample, settings.mining, precision)

    cut = costs_of(encoder, sample)
    lengths = [cut, *([costs_of(encoder, whole)] if whole.num_corpus_tokens > sample.num_corpus_tokens else [])]
    scoring = lengths[-1].scoring_start
    if is_changed:
        original = open_encoder(ModelSettings(name=settings.model.name, similarity=settings.model.similarity))
        scoring += costs_of(original, _sample(original, dataset)).scoring_start
    num_closing = 1 + _EARLIER_LEADERS + _BLENDS_SCORED * bool(settings.train.blend)
    scoring += num_closing * sum(own.scoring_trained for own in lengths)
    scoring += cut.a_token * _tokens_to_blend(settings, sample) * bool(settings.train.blend)

    tokens = Tokens(sample.passages, sample.queries, sample.queries)
    step, peak = step_cost(encoder, tokens, round(passages_a_step(settings, dataset.sizes)), settings)
    training, model = step * (settings.train.steps or 0), sum(parameter.nbytes for parameter in encoder.parameters())
    working = training + _num_refreshes(Schedule.of(settings), step, cut.refresh) * cut.refresh + scoring
    texts = sum(path.stat().st_size for path in dataset.folder.iterdir())
    store = texts + sample.num_corpus_tokens * np.dtype(encoder.tokenizer.dtype).itemsize
    num_gpus = len(visible_gpus())
    store += 2 * cut.hit_bytes * num_gpus  # the finished shards of each rank
    return {
        "settings": settings.model_dump(exclude_none=True),
        "arithmetic": precision.arithmetic,
        "seconds": float(_START_SECONDS + preparing + working / max(1, num_gpus)),
        "preparing_seconds": preparing,
        "refresh_seconds": float(cut.refresh),
        "scoring_seconds": float(scoring),
        "step_seconds": step,
        "training_seconds": training,
        "trainer_memory": peak,
        "inferencer_memory": 2 * model + cut.memory,
        "disk": int(store + model + peak_bytes(Schedule.of(settings), model, cut.hit_bytes)),
    }


def _sample(encoder: Encoder, dataset: Dataset, max_tokens: int | None = None) -> Sample:
    return Sample.of_texts(encoder, dataset.split("train"), dataset.corpus, max_tokens)


def _num_refreshes(schedule: Schedule, step: float, refresh: float) -> float:
    """One for each checkpoint; but a free trainer passes some over, as far as staleness lets it."""
    steps = schedule.steps - schedule.warm_start
    most = math.ceil(steps / schedule.every) if schedule.is_reproducible else round(steps / schedule.every)
    if not isinstance(schedule, FreeAdoption):
        return most if schedule.is_reproducible else min(most, steps * step / refresh)
    return min(most, max(math.ceil(steps / (schedule.max_staleness + 1)), steps * step / refresh))


def _tokens_to_blend(settings: Settings, sample: Sample) -> float:
    passage, train = sample.passages.lengths.mean(), settings.train
    trained = (train.steps or 0) * train.queries_a_step * (sample.queries.lengths.mean() + passage)
    a_trial = max(SHARE_OF_TRAINING * trained, LEAST_QUERIES * NUM_CANDIDATES * passage)
    return _BLENDS_TRIED * min(a_trial, sample.num_corpus_tokens)
