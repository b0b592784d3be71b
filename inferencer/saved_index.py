"""An index on disk, as Pyserini lays one out (`index` and `docid`), with the texts beside it.

Passages with several vectors have `vectors.npy` in place of `index`.
"""

import shutil
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..shared.data.ragged import write_rows
from ..shared.data.store import Corpus
from ..shared.encoder.encoding import Encoding
from ..shared.errors import UserError
from .index import Index, build_index, import_faiss, plain_index
from .retrieve import shards_of


def write_index(folder: Path, encoding: Encoding, texts: Path) -> None:
    """`texts` is the folder of a store."""
    corpus, faiss, index = Corpus.load(texts), import_faiss(), None
    folder.mkdir()
    with (folder / "docid").open("w", encoding="utf-8") as file:
        for passage in corpus.ids:
            if "\n" in passage:
                raise UserError(f"The passage id {passage!r} has a line break, which an index cannot hold. Rename it.")
            file.write(f"{passage}\n")
    parts = (
        encoding.texts(corpus.texts.take(rows), "passage").cpu().numpy()
        for rows in shards_of(np.arange(len(corpus)), None, encoding.encoder)
    )
    if encoding.encoder.recipe.scoring == "single":
        for vectors in parts:
            index = index or faiss.IndexFlatIP(vectors.shape[1])
            index.add(vectors)
        faiss.write_index(index, str(folder / "index"))
    else:
        with (folder / "vectors.npy").open("wb") as file:
            write_rows(file, parts, len(corpus))
    for path in texts.glob("corpus.*"):
        shutil.copyfile(path, folder / path.name)


class _MappedIndex:
    def __init__(self, path: Path) -> None:
        faiss = import_faiss()
        self._index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._index.search(queries.cpu().numpy(), k)


def read_index(folder: Path, queries: Tensor) -> Index:
    if queries.ndim == 2:
        return _MappedIndex(folder / "index")
    vectors = torch.from_numpy(np.load(folder / "vectors.npy", mmap_mode="c")).to(queries.device)
    return build_index(plain_index(queries.device), vectors, queries)
