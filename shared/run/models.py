"""A run's models, for those who use them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError
from ..model.saved import hub
from ..settings.options import REVISIONS, options_of, settings_from
from ..settings.schema import ModelSettings, Settings
from ..storage.publish import Published
from . import policy
from .directory import OPTIMIZER, Run
from .history import History
from .state import Score

if TYPE_CHECKING:
    import torch

    from ..model.encoder import Encoder


@dataclass(frozen=True)
class RunModel:
    step: int
    folder: Published
    score: Score | None
    digest: str  # that its results go by


def without_optimizer(checkpoint: Published) -> Published:
    """The part of a checkpoint that is a sentence-transformers model."""
    return checkpoint.only(lambda name: name != OPTIMIZER)


def model_of(run: Run, step: int | None = None, last: bool = False) -> RunModel:
    """The best model; or, unblended, the one at `step` or the last."""
    run.settings()  # refuses what is not a run
    state = History(run).state()
    if step is None and not last:
        if not (best := policy.best(state)):
            raise UserError(f"{run.root} has no scored model yet. Wait for one, or start `ance run`.")
        folder = Published.open(run.best_model(best.source_step, bool(best.score.blend)))
        return RunModel(best.source_step, folder, best.score, best.source_digest)
    if not state.newest:
        raise UserError(f"{run.root} has no checkpoint yet. Wait for one, or start `ance run`.")
    models = {0: (run.part("model"), state.score(0), state.lineage[0])}
    for own in (own for own in state.kept if not own.score.blend):
        models[own.source_step] = run.best_model(own.source_step), own.score, own.source_digest
    models |= {at: (run.checkpoint(at), state.score(at), own.digest) for at, own in state.checkpoints.items()}
    if (step := state.newest.step if step is None else step) not in models:
        raise UserError(f"{run.root} has no model of step {step}. Choose from: {', '.join(map(str, sorted(models)))}.")
    path, score, digest = models[step]
    return RunModel(step, without_optimizer(Published.open(path)), score, digest)


def run_of(model: str) -> Run | None:
    """The run that a model's name stands for, or that its folder lies in."""
    path = Path(model)
    candidates = [path, *path.parents[1:2]] if path.parent.name in ("checkpoints", "best") else [path]
    return next((run for run in map(Run, candidates) if run.is_prepared), None) if model else None


def model_location(name: str) -> str:
    """A run stands for its best model."""
    return str(model_of(Run(name)).folder.path) if name and Run(name).is_prepared else name


def as_recorded(run: Run, settings: Settings) -> Settings:
    """With each Hub model at the revision that the run began with."""
    origin = run.read_config()[1] if run.is_prepared else {}
    options = options_of(settings)
    pinned = {key: hub.pinned(options[key], origin.get(REVISIONS[key])) for key in REVISIONS if key in options}
    return settings_from(options | pinned)


def open_encoder(settings: ModelSettings, device: "torch.device | None" = None) -> "Encoder":
    """Any model as it would be served, on the GPU if there is one."""
    from ..devices.device import default_device
    from ..model.saved.loading import load_encoder

    run, device = Run(settings.name or ""), device or default_device()
    if not settings.name or not run.is_prepared:
        return load_encoder(settings, device)

    def load() -> "Encoder":
        best = model_of(run)
        located = settings.model_copy(update={"name": str(best.folder.path)})
        return load_encoder(located, device, best.score and best.score.max_tokens)

    return run.patiently(load)  # a live run may replace its best model meanwhile
