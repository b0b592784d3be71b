"""Opening the models and data that a command names, whether or not they belong to a run."""

import logging
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..shared.data import sources
from ..shared.data.store import Dataset
from ..shared.errors import UserError
from ..shared.prepared import Prepared
from ..shared.run.directory import Run, without_optimizer
from ..shared.run.history import History
from ..shared.run.publish import Published
from ..shared.settings import DataSettings, ModelSettings

if TYPE_CHECKING:
    import torch

    from ..shared.encoder.model import Encoder

logger = logging.getLogger(__name__)


def open_dataset(settings: DataSettings, split: str | None = "test") -> Dataset:
    """A run's own store, or a temporary one. Files that name no split become `split`; None prepares for training."""
    if settings.path and (run := Run(settings.path)).is_prepared:
        return Dataset.load(run.part("texts"))
    folder = Path(tempfile.mkdtemp(prefix="ance-"))
    try:
        logger.info(describe_data(sources.build_store(folder, settings, split)))
    except BaseException:
        shutil.rmtree(folder)
        raise
    dataset = Dataset.load(folder)
    weakref.finalize(dataset, shutil.rmtree, folder, ignore_errors=True)  # arrays that are mapped stay readable
    return dataset


def open_run(path: str | Path) -> tuple[Run, Prepared]:
    """For looking at: the checksums are the services' business."""
    run = Run(path)
    run.settings()  # refuses what is not a prepared run
    return run, Prepared.open(run, verify=False)


def describe_data(meta: dict[str, Any]) -> str:
    sizes = ", ".join(f"{count:,} {what}" for what, count in meta["sizes"].items())
    return f"Read {sizes}." + "".join(f"\n  {what}: {count:,}" for what, count in meta["notes"].items())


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
        raise UserError(
            f"{run.root} has no {'checkpoint' if last else 'scored model'} yet. Wait for one, or start `ance run`."
        )
    return without_optimizer(chosen).verify()


def model_location(name: str) -> str:
    """A run stands for its best model."""
    return str(model_of(Run(name)).path) if name and Run(name).is_prepared else name


def open_encoder(
    settings: ModelSettings, max_tokens: int | None = None, device: "torch.device | None" = None
) -> "Encoder":
    """On the GPU if there is one."""
    from ..shared.device import default_device
    from ..shared.encoder.saved import load_encoder

    def load() -> "Encoder":
        located = settings.model_copy(update={"name": model_location(settings.name or "")})
        return load_encoder(located, device or default_device(), max_tokens)

    run = Run(settings.name or "")
    return run.patiently(load) if run.is_prepared else load()  # a live run may replace its best model meanwhile
