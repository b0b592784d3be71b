"""The trainer: draw negatives from the adopted generation, update the model, publish checkpoints."""

import contextlib
import logging
import time

import torch

from ..shared.encoder.saved import load_encoder
from ..shared.errors import Damaged, UserError
from ..shared.prepared import Prepared
from ..shared.ranks import Ranks, describe, make_deterministic
from ..shared.run.events import EventWriter
from ..shared.run.history import History
from ..shared.run.service import Service
from ..shared.schedule import Schedule
from .checkpoints import Checkpoints
from .drawing import Drawer, Examples
from .learner import Learner
from .negatives import Negatives
from .probe import MIN_STEPS_BETWEEN, probe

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
        self._step_log = EventWriter(service.run.log("steps")) if service.is_leader else None
        self._seconds_per_step = self._seconds_trained = 0.0
        self._probed = 0, 0  # the generation and the step

    def train(self) -> None:
        self.service.log("resumed", step=self.step)
        self.service.heartbeat.advance(activity="training", step=self.step)
        self.service.defer_stops()
        if self.step == 0:
            self._save()
        while self.step < self._last_step and self.negatives.make_ready(self.step, while_waiting=self._save):
            started = time.perf_counter()
            examples = self.drawer.draw(self.negatives.current, self.step)
            figures = self._learn(examples)
            self._record(figures, time.perf_counter() - started)
            self._probe_if_due()
            self.step += 1
            if self._has_lost_patience():
                self._last_step = self.step
            if self.schedule.is_scheduled(self.step):
                self._save()
            self.checkpoints.raise_if_failed()
        self._save()
        self.checkpoints.wait()

    def close(self) -> None:
        if self._step_log:
            self._step_log.close()

    def _save(self) -> None:
        self.checkpoints.raise_if_failed()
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

    def _has_lost_patience(self) -> bool:
        """Asked at each scheduled checkpoint. With a lag, only scores that are certain to be in by now count."""
        patience, source = self.settings.train.patience, self.negatives.current.source_step
        if not patience or not self.schedule.is_scheduled(self.step):
            return False
        known = self._history.scores() if self.service.is_leader else {}
        steps = [
            step
            for step in known
            if step >= self.schedule.warm_start and (self.schedule.lag is None or step < (source or 0))
        ]
        scores = [known[step]["metrics"][self.settings.mining.metric] for step in steps]
        return self.ranks.from_leader(bool(scores) and len(scores) - 1 - scores.index(max(scores)) >= patience)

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
        self._seconds_per_step += (seconds - self._seconds_per_step) * (0.05 if self._seconds_per_step else 1)
        self._seconds_trained += seconds
        times = {"seconds_trained": self._seconds_trained, "seconds_waited": self.negatives.seconds_waited}
        self.service.heartbeat.advance(**fields, **times, seconds_per_step=self._seconds_per_step)
        if self._step_log:
            self._step_log.write("step", **fields, seconds=round(seconds, 5))


def train(service: Service, ranks: Ranks) -> None:
    while True:
        with contextlib.closing(Trainer(service, ranks)) as trainer:
            try:
                return trainer.train()
            except Damaged as error:
                logger.warning("%s. Going back to a checkpoint that is whole.", error)
                trainer.checkpoints.wait()
