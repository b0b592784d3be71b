"""The trainer's side of `checkpoints/`: resuming, publishing in the background, and pruning."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from ..shared.encoder.saved import load_weights, save_files, size_of, weight_files
from ..shared.errors import Damaged, Diverged
from ..shared.run.directory import OPTIMIZER
from ..shared.run.history import History
from ..shared.run.publish import Published, discard, publish, set_aside, sweep
from ..shared.run.service import Service
from ..shared.schedule import Schedule
from ..shared.settings import Settings
from .drawing import Drawer
from .learner import Learner


class Checkpoints:
    """Ranks other than the leader hold the same state, so for them saving does nothing."""

    def __init__(self, service: Service, settings: Settings, learner: Learner, drawer: Drawer) -> None:
        self._service, self._run, self._settings, self._learner = service, service.run, settings, learner
        self._drawn = torch.from_numpy(drawer.recent)  # the same memory
        self._schedule = Schedule.of(settings)
        self._history = History(service.run)  # after resuming, only the writing thread uses it
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._ancestors: list[str] = []
        self._last_step: int | None = None
        self._copies: dict[str, dict[str, torch.Tensor]] = {}

    def choose_resume_point(self) -> Published | None:
        """The newest checkpoint that training can go on from. Later ones are set aside, which voids their negatives."""
        sweep(self._run.checkpoints)
        listing = self._run.listing(self._run.checkpoints)
        for path, error in listing.damaged.items():
            self._set_aside(path, error)
        for step, checkpoint in reversed(listing.whole.items()):
            try:
                checkpoint.verify()
                self._check_sources(step, listing.whole)
                reported = self._service.damage_seen_by_peer()
                for older in listing.whole.values():
                    if older.digest in reported and older.path.exists() and not older.is_whole():
                        self._set_aside(older.path, Damaged(f"{older.path} is damaged"))
                return checkpoint
            except Damaged as error:
                self._set_aside(checkpoint.path, error)
        return None

    def restore(self, checkpoint: Published | None) -> int:
        if checkpoint is None:
            return 0
        load_weights(self._learner.encoder, checkpoint.path)
        state = load_file(checkpoint.path / OPTIMIZER)
        self._learner.optimizer.restore(state)
        self._drawn.copy_(state["drawn"])
        self._ancestors, self._last_step = [*checkpoint.meta["ancestors"], checkpoint.digest], checkpoint.meta["step"]
        return checkpoint.meta["step"]

    def save(self, step: int, generation: int, source: int | None, stopping_early: bool) -> None:
        """Copy the state, and leave the writing to a thread."""
        if not self._service.is_leader or step == self._last_step:
            return
        self.wait()
        self._last_step = step
        state = weight_files(self._learner.encoder) | {
            OPTIMIZER: self._learner.optimizer.state() | {"drawn": self._drawn}
        }
        for name, tensors in state.items():
            copies = self._copies.setdefault(name, {})
            for key, tensor in tensors.items():
                if key not in copies:
                    copies[key] = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
                copies[key].copy_(tensor, non_blocking=True)
        if self._learner.encoder.device.type == "cuda":
            torch.cuda.synchronize()
        needs_from = (
            step if not self._schedule.mining else min(step, self._schedule.first_source) if source is None else source
        )
        meta: dict[str, Any] = {"step": step, "generation": generation, "oldest_source": needs_from}
        meta["stopped_early"] = [self._settings.train.steps, self._settings.train.patience] if stopping_early else None
        self._writing = self._writer.submit(self._write, meta)

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self._writing.result()

    def _write(self, meta: dict[str, Any]) -> None:
        started = time.thread_time()
        # Through numpy: torch would start a second team of threads beside the one that trains.
        if not all(_is_finite(tensor) for tensors in self._copies.values() for tensor in tensors.values()):
            raise Diverged(f"the weights of step {meta['step']} are not finite")
        path, files = self._run.checkpoint(meta["step"]), self._learner.encoder.files | self._copies

        def write() -> str:
            with publish(path, meta | {"ancestors": self._ancestors}, size_of(files)) as folder:
                save_files(folder, files)
            return Published.open(path).digest

        self._ancestors.append(self._run.patiently(write))
        self._run.patiently(self._prune)
        self._service.log("checkpoint", step=meta["step"], cpu_seconds=round(time.thread_time() - started, 4))

    def _prune(self) -> None:
        oldest, scored = self._history.oldest_step_in_use(self._settings), self._history.scores()
        for step, checkpoint in self._history.checkpoints().items():
            is_awaited = step == 0 or (self._schedule.lag is not None and self._schedule.is_scheduled(step))
            if step < oldest and (step in scored or not is_awaited):
                discard(checkpoint.path)

    def _check_sources(self, step: int, checkpoints: dict[int, Published]) -> None:
        """With a lag, each generation that is due from here on must verify, or have a source to be mined from again."""
        schedule = self._schedule
        if schedule.lag is None or step >= schedule.steps:
            return
        mined = {generation.meta["source_step"]: generation for generation in self._history.generations().values()}
        oldest = schedule.source_at(step)
        for source in range(schedule.first_source if oldest is None else oldest, step, schedule.every):
            if not any(folder and folder.is_whole() for folder in (mined.get(source), checkpoints.get(source))):
                raise Damaged(f"Step {step} needs the negatives of step {source}, which cannot be read or mined again")

    def _set_aside(self, path: Path, error: Damaged) -> None:
        set_aside(path, error)
        self._service.log("set aside", folder=path.name, reason=str(error))


def _is_finite(tensor: torch.Tensor) -> bool:
    array = tensor.numpy()
    return not array.size or (abs(array.min()) < float("inf") and abs(array.max()) < float("inf"))
