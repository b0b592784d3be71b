"""Opening the data and the runs that a command names."""

import logging
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from ..shared.data import sources
from ..shared.data.building.purpose import Purpose
from ..shared.data.notes import describe_data
from ..shared.data.store import Dataset
from ..shared.prepare.request import donor_of
from ..shared.run.directory import Run
from ..shared.run.prepared import Prepared, open_part
from ..shared.settings.schema import DataSettings

logger = logging.getLogger(__name__)


def open_dataset(settings: DataSettings, purpose: Purpose) -> Dataset:
    dataset, meta = read_dataset(settings, purpose)
    if not donor_of(settings):
        logger.info(describe_data(meta))
    return dataset


def read_dataset(settings: DataSettings, purpose: Purpose) -> tuple[Dataset, dict[str, Any]]:
    """A run's own store or a temporary one, and how it was read."""
    if run := donor_of(settings):
        texts = open_part(run.part("texts"), verify=False)
        return Dataset.load(texts.path), texts.meta
    folder = Path(tempfile.mkdtemp(prefix="ance-"))
    try:
        meta = sources.build_store(folder, settings, purpose)
    except BaseException:
        shutil.rmtree(folder)
        raise
    dataset = Dataset.load(folder)
    weakref.finalize(dataset, shutil.rmtree, folder, ignore_errors=True)  # arrays that are mapped stay readable
    return dataset, meta


def open_run(path: str | Path) -> tuple[Run, Prepared]:
    """For looking at: the checksums are the services' business."""
    return Run(path), Prepared.open(Run(path), verify=False)
