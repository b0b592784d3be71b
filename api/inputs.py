"""Opening the models and data that a command names, whether or not they belong to a run."""

import logging
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..shared.data import sources
from ..shared.data.store import Dataset
from ..shared.errors import UserError
from ..shared.run.directory import Run, without_optimizer
from ..shared.run.history import History
from ..shared.run.publish import Published
from ..shared.settings import DataSettings, ModelSettings
from .parts import describe_data

if TYPE_CHECKING:
    from ..shared.encoder.model import Encoder

logger = logging.getLogger(__name__)


def open_dataset(settings: DataSettings) -> Dataset:
    """A run's own store, or one built for the occasion. Its files are deleted at once; the maps keep them readable."""
    if settings.path and (run := Run(settings.path)).is_prepared:
        return Dataset.load(run.part("texts"))
    with tempfile.TemporaryDirectory(prefix="ance-", ignore_cleanup_errors=True) as folder:
        logger.info(describe_data(sources.build_store(Path(folder), settings, for_training=False)))
        return Dataset.load(Path(folder))


def model_of(run: Run, step: int | None = None, last: bool = False) -> Published:
    """The best model of a run, or the one at `step`, or the last."""
    settings, history = run.settings(), History(run)
    checkpoints = history.checkpoints()
    kept = run.listing(run.best).whole | checkpoints
    if step is not None and step not in kept:
        raise UserError(f"{run.root} has no model of step {step}. Choose from: {', '.join(map(str, sorted(kept)))}.")
    chosen = (
        kept[step]
        if step is not None
        else checkpoints.get(max(checkpoints, default=0))
        if last
        else history.best(settings)
    )
    if chosen is None:
        lacks = "checkpoint yet. Start the trainer" if last else "scored model yet. Start the inferencer, or use --last"
        raise UserError(f"{run.root} has no {lacks}.")
    return without_optimizer(chosen).verify()


def open_encoder(settings: ModelSettings) -> "Encoder":
    """On the GPU if there is one. A run stands for its best model."""
    from ..shared.encoder.saved import load_encoder
    from ..shared.ranks import default_device

    run = Run(settings.name or "")
    if not run.is_prepared:
        return load_encoder(settings, default_device())
    return run.patiently(
        lambda: load_encoder(settings.model_copy(update={"name": str(model_of(run).path)}), default_device())
    )
