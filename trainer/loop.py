"""The trainer: draw negatives from the adopted generation, update the model, publish checkpoints."""

import contextlib
import logging
import time

import torch

from ..shared.cores import Cores
from ..shared.device import describe, make_deterministic
from ..shared.encoder.saved import load_encoder
from ..shared.errors import Damaged, UserError
from ..shared.prepared import Prepared
from ..shared.ranks import Ranks
from ..shared.run.history import History
from ..shared.run.service import Service
from ..shared.schedule import Schedule
from .checkpoints import Checkpoints
from .drawing import Drawer, Examples
from .learner import Learner
from .negatives import Negatives
from .patience import has_lost_patience
from .probe import MIN_STEPS_BETWEEN, probe
from .progress import Progress

logger = logging.getLogger(__name__)


class Trainer:
    def __init__(self, service: Service, ranks: Ranks) -> None:
        self.service, self.ranks, self.settings = service, ranks, service.run.settings()
        self.schedule = Schedule.of(self.settings)
        if self.settings.mining.lag is not None:
            make_deterministic()
        self.data = Prepared.open(service.run, verify=service.is_leader)
        self.learner = Learner(load_encoder(self.data.model, ranks.device), self.data.tokens, self.settings, ranks)
        self._budget_key = f"token budget on {describe(ranks.device)}, from {self.learner.token_budget}"
        self.learner.token_budget = ranks.from_leader(service.recall(self._budget_key)) or self.learner.token_budget
        self.negatives = Negatives(service, ranks, self.schedule, self.data.bm25)
        self.drawer = Drawer(self.data, self.settings)
        self.checkpoints = Checkpoints(service, self.settings, self.learner, self.drawer)
        resume_point = self.checkpoints.choose_resume_point() if service.is_leader else None
        self.step = self.checkpoints.restore(ranks.from_leader(resume_point))
        self._history = History(service.run)
        self._last_step = ranks.from_leader(self._history.last_step(self.settings))
        self.progress, self._cores = Progress(service), Cores(service)
        self._probed = 0, 0  # the generation and the step

    def train(self) -> None:
        self.service.log("resumed", step=self.step)
        self.service.heartbeat.advance(activity="training", step=self.step)
        self.service.defer_stops()
        if self.step == 0:
            self._save()
        while self.step < self._last_step and self.negatives.make_ready(self.step, while_waiting=self._save):
            self._cores.take_what_is_free()
            started = time.perf_counter()
            examples = self.drawer.draw(self.negatives.current, self.step)
            figures = self._learn(examples)
            self._record(figures, time.perf_counter() - started)
            self._probe_if_due()
            self.step += 1
            if self._should_stop_early():
                self._last_step = self.step
            if self.schedule.is_scheduled(self.step):
                self._save()
            self.checkpoints.raise_if_failed()
        self._save()
        self.checkpoints.wait()

    def _save(self) -> None:
        self.checkpoints.raise_if_failed()
        self._cores.give_back()
        generation = self.negatives.current
        self.checkpoints.save(
            self.step, generation.number, generation.source_step, self.step == self._last_step < self.schedule.steps
        )

    def _probe_if_due(self) -> None:
        generation, (number, step) = self.negatives.current, self._probed
        if generation.number > number and (not number or self.step - step >= MIN_STEPS_BETWEEN):
            self._probed = generation.number, self.step
            found = probe(self.learner, self.data, self.settings, generation, self.step, self.ranks.size)
            self.service.log("probed", step=self.step, generation=generation.number, negatives=found)

    def _should_stop_early(self) -> bool:
        if not self.settings.train.patience or not self.schedule.is_scheduled(self.step):
            return False
        source = self.negatives.current.source_step
        return self.ranks.from_leader(
            self.service.is_leader and has_lost_patience(self._history, self.settings, source)
        )

    def _learn(self, examples: Examples) -> dict[str, float | None]:
        """Out of memory halves the token budget, for this step and for every later start."""
        while True:
            try:
                return self.learner.learn(examples, self.step)
            except torch.OutOfMemoryError:
                if self.learner.token_budget <= self.learner.encoder.recipe.max_tokens("passage"):
                    raise UserError("One text does not fit the GPU. Set train.activation_checkpointing=true.") from None
                self.learner.token_budget //= 2
                self.service.remember(self._budget_key, self.learner.token_budget)
                logger.warning("Out of memory: going on with %d tokens at a time.", self.learner.token_budget)
                if self.ranks.size > 1:  # the other ranks are inside a collective; only a restart brings them back
                    raise
            self.learner.optimizer.discard_gradients()

    def _record(self, figures: dict[str, float | None], seconds: float) -> None:
        generation = self.negatives.current
        staleness = self.schedule.staleness(self.step, generation.source_step)
        fields = {"step": self.step + 1, **figures, "generation": generation.number, "staleness": staleness}
        self.progress.record(seconds, self.negatives.seconds_waited, **fields)


def train(service: Service, ranks: Ranks) -> None:
    while True:
        trainer = Trainer(service, ranks)
        with contextlib.closing(trainer.progress):
            try:
                return trainer.train()
            except Damaged as error:
                logger.warning("%s. Going back to a checkpoint that is whole.", error)
                trainer.checkpoints.wait()
