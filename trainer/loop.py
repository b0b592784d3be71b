"""The trainer: draw negatives from the adopted generation, update the model, publish checkpoints."""

import contextlib
import logging
import time
from functools import partial

import torch

from ..shared.devices.device import describe, make_deterministic
from ..shared.devices.ranks import Ranks
from ..shared.run import policy
from ..shared.run.history import History
from ..shared.run.prepared import Prepared
from ..shared.run.schedule import Schedule
from ..shared.run.state import Checkpoint
from ..shared.service.choices import Choices
from ..shared.service.lending import Lending
from ..shared.service.lifecycle import Service
from .adoption import Adoption, RollBack
from .batches.batch import Batch
from .batches.prefetch import Prefetcher
from .batches.sampler import Sampler
from .checkpoints import Checkpoints
from .memory import halved, proven_budget
from .probe import MIN_STEPS_BETWEEN, probe
from .progress import Progress
from .step import Learner

_STRETCH_SECONDS = {"cpu": 0.05, "cuda": 0.3}
_PREFETCHING = ("cuda",)

logger = logging.getLogger(__name__)


def train(service: Service, ranks: Ranks) -> None:
    lending = Lending(service)
    while True:
        trainer = Trainer(service, ranks, lending)
        with contextlib.closing(trainer.progress):
            try:
                return trainer.train()
            except RollBack:
                logger.warning("Going back to a checkpoint that is whole.")
                trainer.checkpoints.wait()
            finally:
                lending.give_back()


class Trainer:
    def __init__(self, service: Service, ranks: Ranks, lending: Lending) -> None:
        self.service, self.ranks, self.lending, self.settings = service, ranks, lending, service.run.settings()
        self.schedule, self._history = Schedule.of(self.settings), History(service.run)
        if self.schedule.is_reproducible:
            make_deterministic()
        self.data = Prepared.open(service.run, verify=service.is_leader)
        self.learner = Learner(self.data.encoder(ranks.device), self.data.tokens, self.settings, ranks)
        self._choices = Choices(service)
        self._budget_key = f"token budget on {describe(ranks.device)}, from {self.learner.token_budget}"
        self._find_budget()
        self.sampler = Sampler(self.data, self.settings)
        self.checkpoints = Checkpoints(service, self.learner, self.sampler)
        resume_point = service.run.patiently(self.checkpoints.choose_resume_point) if service.is_leader else None
        self.step = self.checkpoints.restore(ranks.from_leader(resume_point))
        self.last_step = ranks.from_leader(policy.last_step(self._history.state()))
        self.negatives, self.progress = Adoption(service, ranks, lending, self.schedule, self.step), Progress(service)
        self._prefetched = Prefetcher(ranks.device.type in _PREFETCHING)
        self._probed = 0, 0  # the generation and the step

    def train(self) -> None:
        self.service.log("resumed", step=self.step)
        self.service.heartbeat.advance(activity="training", step=self.step, phase=None, done=None)
        self.service.stop.defer()
        self._save()
        while steps := self._next_steps():
            self.lending.take_what_is_free()
            started = time.perf_counter()
            batches = self._prefetched(partial(self.sampler.draw, self.negatives.current), steps)
            figures = self.learner.read(list(map(self._learn, batches, steps)), steps)
            self._record(steps, figures, time.perf_counter() - started)
            self._probe_if_due()
            self.step = steps.stop
            if self.schedule.is_scheduled(self.step):
                self._stop_if_out_of_patience()
                self._save()
            self.checkpoints.raise_if_failed()
        self._save()
        self.checkpoints.wait()

    def _next_steps(self) -> range:
        """A stretch that trains without a look at the run directory, at the other ranks, or at its own results."""
        pace, longest = self.progress.seconds_per_step, _STRETCH_SECONDS[self.ranks.device.type]
        steps = range(self.step, min(self.last_step, self.step + (int(longest / pace) + 1 if pace else 1)))
        return steps and self.negatives.make_ready(steps, while_waiting=self._save)

    def _save(self) -> None:
        schedule = self.schedule
        checkpoint = Checkpoint(
            self.step,
            oldest_source=schedule.oldest_source(self.step, self.negatives.current.source_step),
            stopped_early=[schedule.steps, schedule.patience] if self.step == self.last_step < schedule.steps else None,
            adoptions=list(self.negatives.first_steps.items()),
            seconds_per_step=None if schedule.is_reproducible else self.progress.seconds_per_step,
        )
        self.checkpoints.save(checkpoint)

    def _probe_if_due(self) -> None:
        generation, (number, step) = self.negatives.current, self._probed
        if generation.number > number and (not number or self.step - step >= MIN_STEPS_BETWEEN):
            self._probed = generation.number, self.step
            found = probe(self.learner, self.data, self.settings, generation, self.step, self.ranks.size)
            self.service.log("probed", step=self.step, generation=generation.number, negatives=found)

    def _stop_if_out_of_patience(self) -> None:
        source, may_stop = self.negatives.current.source_step, self.schedule.patience and self.service.is_leader
        if self.ranks.from_leader(may_stop and policy.has_lost_patience(self._history.state(), source)):
            self.last_step = self.step

    def _find_budget(self) -> None:
        """Several ranks try theirs first, since one that runs out of memory in a step leaves the others stranded."""
        learner, stored = self.learner, self.ranks.from_leader(self._choices.get(self._budget_key))
        learner.token_budget = budget = stored or learner.token_budget
        if self.ranks.size > 1:
            learner.token_budget = min(self.ranks.gather(proven_budget(learner.encoder, budget, learner.try_the_worst)))
        if learner.token_budget != budget and self.service.is_leader:
            self._choices.set(self._budget_key, learner.token_budget)

    def _learn(self, batch: Batch, step: int) -> torch.Tensor:
        """Out of memory halves the token budget, for this step and for every later start."""
        while True:
            try:
                return self.learner.learn(batch, step)
            except torch.OutOfMemoryError:
                self.learner.token_budget = halved(self.learner.encoder, self.learner.token_budget)
                self._choices.set(self._budget_key, self.learner.token_budget)
                if self.ranks.size > 1:  # the other ranks are inside a collective; only a restart brings them back
                    raise
            self.learner.optimizer.discard_gradients()

    def _record(self, steps: range, figures: list[dict[str, float | None]], seconds: float) -> None:
        generation = self.negatives.current
        for step, own in zip(steps, figures, strict=True):
            staleness = self.schedule.staleness(step, generation.source_step)
            fields = {"step": step + 1, **own, "generation": generation.number, "staleness": staleness}
            self.progress.record(seconds / len(steps), self.negatives.seconds_waited, **fields)
