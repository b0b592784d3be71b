"""Lists of lists in two flat arrays, so that millions of them can be memory-mapped instead of held as objects."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import numpy.typing as npt


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray  # row i is values[offsets[i] : offsets[i + 1]]

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: npt.ArrayLike) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        lengths = [len(row) for row in lists]
        return cls.from_lengths(np.fromiter(itertools.chain.from_iterable(lists), np.int32, sum(lengths)), lengths)

    @classmethod
    def join(cls, parts: Sequence["Ragged"]) -> Self:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.from_lengths(np.concatenate([part.values for part in parts]), lengths)

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        return cls(load_array(folder, name), load_array(folder, f"{name}.offsets"))

    def save(self, folder: Path, name: str) -> None:
        save_array(folder, name, self.values)
        save_array(folder, f"{name}.offsets", self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def row(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def lengths_of(self, rows: np.ndarray) -> np.ndarray:
        return self.offsets[rows + 1] - self.offsets[rows]

    def places_of(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows' values stand, end to end."""
        return spans(self.offsets[rows], self.lengths_of(rows))

    def take(self, rows: np.ndarray) -> Self:
        lengths = self.lengths_of(rows)
        return self.from_lengths(self.values[spans(self.offsets[rows], lengths)], lengths)

    def beside(self, other: "Ragged") -> Self:
        """Each row, followed by the same row of the other."""
        order = np.argsort(np.concatenate([self.owners, other.owners]), kind="stable")
        return self.from_lengths(np.concatenate([self.values, other.values])[order], self.lengths + other.lengths)

    def where(self, keep: np.ndarray) -> Self:
        """The same rows with only the values marked in `keep`."""
        return self.from_lengths(self.values[keep], np.bincount(self.owners[keep], minlength=len(self)))

    def contains(self, candidates: np.ndarray) -> np.ndarray:
        """For candidates [rows, n]: whether each stands in its own row here."""
        own = np.sort((self.owners << 32) + self.values)
        asked = (np.arange(len(self))[:, None] << 32) + candidates
        return np.append(own, -2)[np.searchsorted(own, asked)] == asked


class Strings(Ragged):
    """Texts as UTF-8."""

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        encoded = [text.encode(errors="replace") for text in texts]
        return cls.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), [len(text) for text in encoded])

    def __getitem__(self, index: int) -> str:
        return self.row(index).tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self.batches())

    def find(self, wanted: Sequence[str]) -> np.ndarray:
        """The row of each wanted text, or -1, in one pass that holds only the wanted ones."""
        rows = dict.fromkeys(wanted, -1)
        rows.update((text, row) for row, text in enumerate(self) if text in rows)
        return np.array([rows[text] for text in wanted], np.int64)

    def batches(self, max_texts: int = 8192, max_bytes: int = 1 << 24) -> Iterator[list[str]]:
        start = 0
        while start < len(self):
            fitting = int(np.searchsorted(self.offsets, self.offsets[start] + max_bytes))
            stop = min(len(self), start + max_texts, max(start + 1, fitting))
            block = self.values[self.offsets[start] : self.offsets[stop]].tobytes()
            bounds = (self.offsets[start : stop + 1] - self.offsets[start]).tolist()
            yield [block[begin:end].decode() for begin, end in itertools.pairwise(bounds)]
            start = stop


class RaggedWriter:
    """Streams rows to the files that `Ragged.load` maps."""

    def __init__(self, folder: Path, name: str, dtype: npt.DTypeLike) -> None:
        self._folder, self._name, self._dtype = folder, name, np.dtype(dtype)
        self._lengths = [np.zeros(1, np.int64)]
        self._file = (folder / f"{name}.npy").open("wb")
        self._write_header(0)

    def append(self, rows: Ragged) -> None:
        self._file.write(rows.values.astype(self._dtype, copy=False).data)
        self._lengths.append(rows.lengths)

    def close(self) -> None:
        offsets = np.cumsum(np.concatenate(self._lengths))
        with self._file:
            self._file.seek(0)
            self._write_header(int(offsets[-1]))  # numpy pads a header so that its length can grow in place
        save_array(self._folder, f"{self._name}.offsets", offsets)

    def _write_header(self, size: int) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (size,)}
        np.lib.format.write_array_header_1_0(self._file, header)


def blocks(count: int, size: int) -> list[slice]:
    return [slice(start, min(count, start + size)) for start in range(0, count, size)]


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges [start, start + length), end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1] if len(ends) else 0)


def load_array(folder: Path, name: str) -> np.ndarray:
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))


def save_array(folder: Path, name: str, array: np.ndarray) -> None:
    with (folder / f"{name}.npy").open("wb") as file:
        write_rows(file, [array], len(array))


def write_rows(file: BinaryIO, parts: Iterable[np.ndarray], num_rows: int) -> None:
    """A `.npy` file from its parts. Not by `np.save`, which reports a full disk as a short write with no cause."""
    for number, part in enumerate(map(np.ascontiguousarray, parts)):
        if not number:
            header = np.lib.format.header_data_from_array_1_0(part) | {"shape": (num_rows, *part.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(part.reshape(-1).data)
