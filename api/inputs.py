"""Opening the data and the runs that a command names."""

import logging
import shutil
import tempfile
import weakref
from pathlib import Path

from ..shared.data import sources
from ..shared.data.notes import describe_data
from ..shared.data.store import Dataset
from ..shared.prepare.request import donor_of
from ..shared.run.directory import Run
from ..shared.run.prepared import Prepared, open_part
from ..shared.settings.schema import DataSettings

logger = logging.getLogger(__name__)


def open_dataset(settings: DataSettings, split: str | None = "test", for_training: bool = False) -> Dataset:
    """A run's own store, or a temporary one. Files that name no split become `split`; None prepares as for a run."""
    if run := donor_of(settings):
        return Dataset.load(open_part(run.part("texts"), verify=False).path)
    folder = Path(tempfile.mkdtemp(prefix="ance-"))
    try:
        logger.info(describe_data(sources.build_store(folder, settings, split, for_training)))
    except BaseException:
        shutil.rmtree(folder)
        raise
    dataset = Dataset.load(folder)
    weakref.finalize(dataset, shutil.rmtree, folder, ignore_errors=True)  # arrays that are mapped stay readable
    return dataset


def open_run(path: str | Path) -> tuple[Run, Prepared]:
    """For looking at: the checksums are the services' business."""
    return Run(path), Prepared.open(Run(path), verify=False)
