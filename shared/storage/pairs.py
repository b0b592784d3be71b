"""A number for some (query, passage) pairs, as two sorted arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import numpy.typing as npt

from .ragged import Ragged, blocks, load_array, save_array


@dataclass(frozen=True)
class PairTable:
    keys: np.ndarray  # rising
    values: np.ndarray

    @classmethod
    def of(cls, queries: npt.ArrayLike, rows: npt.ArrayLike, values: npt.ArrayLike, *, add: bool = False) -> Self:
        """Of a repeated pair the last value counts, or with `add` their sum."""
        keys, places = np.unique(key_of(np.asarray(queries, np.int64), np.asarray(rows, np.int64)), return_inverse=True)
        merged = np.zeros(len(keys), np.float32)
        np.add.at(merged, places, np.asarray(values)) if add else np.put(merged, places, np.asarray(values))
        return cls(keys, merged)

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        return cls(load_array(folder, f"{name}.keys"), load_array(folder, f"{name}.values"))

    def save(self, folder: Path, name: str) -> None:
        save_array(folder, f"{name}.keys", self.keys)
        save_array(folder, f"{name}.values", self.values)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def queries(self) -> np.ndarray:
        return self.keys >> 32

    @property
    def rows(self) -> np.ndarray:
        return self.keys.astype(np.int32)

    def get(self, queries: np.ndarray, rows: np.ndarray, missing: float = np.nan) -> np.ndarray:
        """For queries [n] and rows [n, k]."""
        if not len(self):
            return np.full(rows.shape, missing, np.float32)
        asked = key_of(queries[:, None], rows)
        places = np.searchsorted(self.keys, asked).clip(max=len(self) - 1)
        return np.where(self.keys[places] == asked, self.values[places], np.float32(missing))

    def updated(self, *later: "PairTable") -> "PairTable":
        keys, values = (
            np.concatenate([getattr(table, part) for table in (self, *later)]) for part in ("keys", "values")
        )
        return PairTable.of(keys >> 32, keys.astype(np.int32), values)

    def rows_where(self, keep: np.ndarray, num_queries: int) -> Ragged:
        return Ragged.from_lengths(self.rows[keep], np.bincount(self.queries[keep], minlength=num_queries))


def key_of(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (queries.astype(np.int64) << 32) | rows.astype(np.uint32)


def carried_over(rows: np.ndarray, old_rows: np.ndarray, old_values: np.ndarray, missing: float) -> np.ndarray:
    """For short lists [n, k]: the value that each passage had in the same query's older list."""
    found = np.empty(rows.shape, np.float32)
    for block in blocks(len(rows), 4096):
        is_same = rows[block, :, None] == old_rows[block, None, :]
        values = np.take_along_axis(old_values[block], is_same.argmax(2), 1).astype(np.float32)
        found[block] = np.where(is_same.any(2), values, missing)
    return found
