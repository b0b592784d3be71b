"""The trainer's side of `checkpoints/`: resuming, publishing in the background, and pruning."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import torch
from safetensors.torch import load_file

from ..shared.errors import Diverged
from ..shared.model.saved.layout import WEIGHTS
from ..shared.model.saved.saving import load_weights, save_files, size_of, weight_files
from ..shared.run import policy
from ..shared.run.directory import OPTIMIZER
from ..shared.run.history import History, meta_of
from ..shared.run.state import Checkpoint
from ..shared.service.lifecycle import Service
from ..shared.storage.publish import Published, discard, publish, set_aside
from .batches.sampler import Sampler
from .step import Learner


class Checkpoints:
    """Ranks other than the leader hold the same state, so for them saving does nothing."""

    def __init__(self, service: Service, learner: Learner, sampler: Sampler) -> None:
        self._service, self._run, self._learner = service, service.run, learner
        self._drawing = {name: torch.from_numpy(array) for name, array in sampler.state.items()}  # the same memory
        self._history = History(service.run)  # after resuming, only the writing thread uses it
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._ancestors: list[str] = []
        self._last_step: int | None = None
        self._copies: dict[str, dict[str, torch.Tensor]] = {}
        start = Published.open(service.run.part("model"))  # its files give the model's own length, not training's
        self._configs = {name: (start.path / name).read_bytes() for name in start.files if not name.endswith(WEIGHTS)}

    def choose_resume_point(self) -> Checkpoint | None:
        """The newest checkpoint that training can go on from. Later ones are set aside, which voids their negatives."""
        history, run = self._history, self._run
        while True:
            history.checkpoints.set_damaged_aside()
            state = history.state()
            if not state.newest:
                return None
            if (needed := policy.needed_to_resume(state)) is None:
                path = run.checkpoint(state.newest.step)
                set_aside(path, f"{path} needs negatives that cannot be read or mined again")
            elif all(map(history.check, needed)):
                return state.newest

    def restore(self, checkpoint: Checkpoint | None) -> int:
        if checkpoint is None:
            return 0
        path = self._run.checkpoint(checkpoint.step)
        load_weights(self._learner.encoder, path)
        state = load_file(path / OPTIMIZER)
        self._learner.optimizer.restore(state)
        for name, tensor in self._drawing.items():
            tensor.copy_(state[name])
        self._ancestors, self._last_step = [*checkpoint.ancestors, checkpoint.digest], checkpoint.step
        return checkpoint.step

    def save(self, checkpoint: Checkpoint) -> None:
        """Copy the state, and leave the writing to a thread, which fills in the ancestors."""
        self.raise_if_failed()
        if not self._service.is_leader or checkpoint.step == self._last_step:
            return
        self.wait()
        self._last_step = checkpoint.step
        optimizer = self._learner.optimizer.state() | self._drawing
        for name, tensors in (weight_files(self._learner.encoder) | {OPTIMIZER: optimizer}).items():
            copies = self._copies.setdefault(name, {})
            for key, tensor in tensors.items():
                if key not in copies:
                    copies[key] = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
                copies[key].copy_(tensor, non_blocking=True)
        if self._learner.encoder.device.type == "cuda":
            torch.cuda.synchronize()
        self._writing = self._writer.submit(self._write, checkpoint)

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self._writing.result()

    def _write(self, checkpoint: Checkpoint) -> None:
        started = time.thread_time()
        # Through numpy: torch would start a second team of threads beside the one that trains.
        if not all(_is_finite(tensor) for tensors in self._copies.values() for tensor in tensors.values()):
            raise Diverged(f"the weights of step {checkpoint.step} are not finite")
        path, files = self._run.checkpoint(checkpoint.step), self._configs | self._copies

        def write() -> str:
            with publish(path, meta_of(replace(checkpoint, ancestors=self._ancestors)), size_of(files)) as folder:
                save_files(folder, files)
            return Published.open(path).digest

        self._ancestors.append(self._run.patiently(write))
        self._run.patiently(self._prune)
        self._service.log("checkpoint", step=checkpoint.step, cpu_seconds=round(time.thread_time() - started, 4))

    def _prune(self) -> None:
        for step in policy.checkpoints_to_prune(self._history.state()):
            discard(self._run.checkpoint(step))


def _is_finite(tensor: torch.Tensor) -> bool:
    array = tensor.numpy()
    return not array.size or (abs(array.min()) < float("inf") and abs(array.max()) < float("inf"))
