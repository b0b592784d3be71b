"""What the sources of evidence have in common."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ...shared.data.store import Corpus, Split
from ...shared.devices.ranks import Ranks
from ...shared.errors import Damaged
from ...shared.logistic import sigmoid
from ...shared.settings.schema import DenoiseSettings
from ...shared.storage.publish import Published, publish
from ...shared.storage.ragged import Strings, load_array, save_array

# queries [n], original rows [n, k] -> [n, k]. Evidence lies in [0, 1]; a teacher's score is NaN where it has none.
PairFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

_SHARD = 100_000
MAX_POSITIVES = 4  # of a query, that its negatives are compared with


@dataclass(frozen=True)
class Context:
    corpus: Corpus
    train: Split
    settings: DenoiseSettings
    ranks: Ranks  # which all make the same teachers, and share their work
    cache: Path  # where costly results are kept for the whole run
    donor_cache: Path | None = None  # that of the run whose data this one shares
    on_progress: Callable[[int], None] = lambda _: None

    @property
    def device(self) -> torch.device:
        return self.ranks.device

    def positives(self, queries: np.ndarray) -> np.ndarray:
        """[n, MAX_POSITIVES] original rows; a query with fewer repeats them."""
        known = self.train.positives
        places = known.offsets[queries][:, None] + np.arange(MAX_POSITIVES) % known.lengths_of(queries)[:, None]
        return self.corpus.originals[known.values[places]]

    def cached(self, writers: dict[str, Callable[[Path], None]]) -> list[Path]:
        """Folders that are computed once, by one rank each."""
        for name in list(writers)[self.ranks.rank :: self.ranks.size]:
            self._write_if_missing(name, writers[name])
            self.on_progress(0)
        self.ranks.gather("all are written")
        return [self.cache / name for name in writers]

    def _write_if_missing(self, name: str, write: Callable[[Path], None]) -> None:
        self.cache.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(Damaged, FileNotFoundError):
            Published.open(self.cache / name).verify()
            return
        with publish(self.cache / name, {}) as folder:
            try:
                Published.open((self.donor_cache or self.cache) / name).verify().copy_to(folder, link=True)
            except (Damaged, FileNotFoundError):
                write(folder)

    def vectors(self, name: str, texts: Strings, encode: Callable[[Strings], torch.Tensor]) -> np.ndarray:
        """Unit vectors that are computed once, a shard at a time."""

        def write(start: int, folder: Path) -> None:
            vectors = encode(texts.take(np.arange(start, min(len(texts), start + _SHARD))))
            save_array(folder, "vectors", torch.nn.functional.normalize(vectors).half().cpu().numpy())

        folders = self.cached({f"{name}-{start}": partial(write, start) for start in range(0, len(texts), _SHARD)})
        return _Shards([load_array(folder, "vectors") for folder in folders])  # type: ignore


class _Shards:
    """Rows of several memory-mapped arrays, as if they were one."""

    def __init__(self, parts: list[np.ndarray]) -> None:
        self._parts = parts

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if len(self._parts) == 1:
            return self._parts[0][rows]
        flat = rows.ravel()
        order, found = np.argsort(flat), np.empty((len(flat), self._parts[0].shape[1]), self._parts[0].dtype)
        ends = np.searchsorted(flat[order], _SHARD * np.arange(1, len(self._parts)))
        for part, here in zip(self._parts, np.split(order, ends), strict=True):
            found[here] = part[flat[here] % _SHARD]
        return found.reshape(*rows.shape, -1)


def from_teacher(context: Context, teacher: PairFunction) -> PairFunction:
    """sigmoid(slope * (score - centre)), with the centre fixed, or a share of the positive's score."""
    settings = context.settings

    def evidence(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        centres = np.full((len(queries), 1), settings.centre)
        if settings.relative_centre:
            known = np.ma.masked_invalid(teacher(queries, context.positives(queries))).mean(1, keepdims=True)
            centres = (settings.relative_centre * known).filled(settings.centre)
        return np.nan_to_num(sigmoid(settings.slope * (teacher(queries, rows) - centres)))

    return evidence


def likeness(context: Context, similarity: PairFunction, centre: float, slope: float) -> PairFunction:
    """Evidence from being much like one of the positives. `similarity` takes passage rows in place of queries."""

    def evidence(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        positives = context.positives(queries)[:, : context.train.positives.lengths_of(queries).max()]
        closest = np.fmax.reduce([similarity(column, rows) for column in positives.T])
        return np.nan_to_num(sigmoid(slope * (closest - centre)))

    return evidence


def dot_products(left: np.ndarray, right: np.ndarray) -> PairFunction:
    def products(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (torch.from_numpy(right[others]).float() @ torch.from_numpy(left[ones]).float()[:, :, None])[
            :, :, 0
        ].numpy()

    return products
