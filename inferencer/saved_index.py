"""An index on disk, as Pyserini lays one out (`index` and `docid`), with the texts beside it."""

import shutil
from pathlib import Path

import numpy as np
from torch import Tensor

from ..shared.data.store import Corpus
from ..shared.encoder.model import Encoding
from ..shared.errors import UserError
from .index import import_faiss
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
    for rows in shards_of(np.arange(len(corpus)), None, encoding.encoder.device):
        vectors = encoding.texts(corpus.texts.take(rows), "passage").cpu().numpy()
        index = index or faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors)
    faiss.write_index(index, str(folder / "index"))
    for path in texts.glob("corpus.*"):
        shutil.copyfile(path, folder / path.name)


class SavedIndex:
    def __init__(self, folder: Path) -> None:
        faiss = import_faiss()
        self.corpus = Corpus.load(folder)
        self._index = faiss.read_index(str(folder / "index"), faiss.IO_FLAG_MMAP_IFC)

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._index.search(queries.cpu().numpy(), k)
