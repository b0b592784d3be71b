"""From a refresh's ranking to the generation that is published: other lists to draw from, weights, and history."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..shared.generation import Generation
from ..shared.prepared import Prepared
from ..shared.ranking import Ranking
from ..shared.run.directory import Run
from ..shared.run.reviews import Reviews, all_verdicts
from ..shared.run.service import Service
from .evidence.base import Context
from .task import Task
from .tracking import summarise, track
from .weigh import Weigher


class Composer:
    def __init__(self, service: Service, data: Prepared, device: torch.device) -> None:
        self._service, self._run, self._data, self._device = service, service.run, data, device
        self._reviews = Reviews(service.run)

    def __call__(
        self, task: Task, ranking: Ranking, arrays: dict[str, np.ndarray]
    ) -> tuple[Generation, dict[str, Any]]:
        assert task.generation
        before = Generation.load(task.previous) if task.previous else None
        if before and task.settings.train.previous_share:
            arrays = arrays | {"previous": before.ranking.rows}
        pools = {"weights": ranking.rows} | {
            f"{name}_weights": arrays[name] for name in ("previous", "neighbours") if name in arrays
        }
        self._service.heartbeat.advance(activity="weighing")
        weights, promoted = self._weigher(task.generation, pools, all_verdicts(self._run, self._reviews))
        now = Generation(task.generation, task.step, ranking, arrays | weights, promoted)
        comparison = (before, self._data.train, task.settings.train.temperature or 1)
        return replace(now, arrays=now.arrays | track(now, *comparison)), summarise(now, *comparison)

    @cached_property
    def _weigher(self) -> Weigher:
        settings, data = self._run.settings(), self._data
        donor = Run(settings.data.path or self._run.root)
        context = Context(data.corpus, data.train, settings.denoise, self._device, self._run.cache)
        context = replace(context, on_progress=lambda _: self._service.heartbeat.advance())
        if donor.is_prepared and donor.read_config()[1]["data"] == self._run.read_config()[1]["data"]:
            context = replace(context, donor_cache=donor.cache)
        return Weigher(context, self._run.part("evidence"), data.tokens.passages, settings.mining)
