"""An index on disk, as Pyserini lays one out (`index` and `docid`), with the texts beside it.

Passages with several vectors have `vectors.npy` in place of `index`.
"""

import shutil
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from ...shared.data.store import Corpus
from ...shared.errors import UserError
from ...shared.model.encoder import Encoder
from ...shared.model.encoding import Encoding
from ...shared.model.saved.hub import published_model
from ...shared.model.scorers.single import Index
from ...shared.storage.ragged import write_rows
from .index import import_faiss
from .mapped import index_of, vectors_of

_TOLERANCE = 2e-4  # of a vector's length: float32 on another device stays far below it


def write_index(folder: Path, encoder: Encoder, texts: Path) -> None:
    """`texts` is the folder of a store."""
    corpus = Corpus.load(texts)
    folder.mkdir()
    with (folder / "docid").open("w", encoding="utf-8") as file:
        for passage in corpus.ids:
            if "\n" in passage:
                raise UserError(f"The passage id {passage!r} has a line break, which an index cannot hold. Rename it.")
            file.write(f"{passage}\n")
    parts, has_one_vector = vectors_of(corpus.texts, Encoding(encoder)), encoder.scorer.has_one_vector
    with (folder / ("index" if has_one_vector else "vectors.npy")).open("wb") as file:
        (_write_flat_index if has_one_vector else write_rows)(file, parts, len(corpus))
    for path in texts.glob("corpus.*"):
        shutil.copyfile(path, folder / path.name)


def _write_flat_index(file: BinaryIO, parts: Iterable[np.ndarray], num_rows: int) -> None:
    """FAISS would hold all the vectors to write them. Its file is that of an empty index, but for two counts."""
    faiss = import_faiss()
    for number, part in enumerate(parts):
        if not number:
            header = bytearray(faiss.serialize_index(faiss.IndexFlatIP(part.shape[1])))
            header[8:16], header[-8:] = struct.pack("q", num_rows), struct.pack("Q", num_rows * part.shape[1])
            file.write(header)
        file.write(part.data)


def read_index(folder: Path, encoding: Encoding) -> tuple[Corpus, Index]:
    """Only if this very model made it, which it proves by encoding a few of the passages again."""
    if export := published_model(folder.parent):
        export.only(lambda name: name.startswith(f"{folder.name}/")).verify()
    encoder, has_faiss = encoding.encoder, (folder / "index").exists()
    try:
        corpus = Corpus.load(folder)
        stored = _MappedIndex(folder / "index") if has_faiss else np.load(folder / "vectors.npy", mmap_mode="c")
        rows = np.unique([0, len(corpus) // 2, len(corpus) - 1, int(corpus.texts.lengths.argmax())])
        expected = torch.from_numpy(stored[rows])
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        raise UserError(
            f"Cannot read {folder} ({type(error).__name__}). Export the model again, with --index."
        ) from None
    found = encoding(corpus.texts, "passage", rows).cpu()
    if found.shape != expected.shape or ((found - expected).norm(dim=-1) > _TOLERANCE * expected.norm(dim=-1)).any():
        raise UserError(
            f"{folder} was made by another model, or with another pooling, prompt or length, and its hits would be "
            "wrong. Leave the model as it was exported, export it again with --index, or give --data."
        )
    return corpus, stored if isinstance(stored, _MappedIndex) else index_of(stored, encoder)


class _MappedIndex:
    def __init__(self, path: Path) -> None:
        faiss = import_faiss()
        self._index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._index.reconstruct_batch(rows)

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._index.search(queries.cpu().numpy(), k)
