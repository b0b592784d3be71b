"""Searching vectors that need not fit in memory."""

import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ...shared.model.encoder import Encoder
from ...shared.model.encoding import Encoding
from ...shared.model.scorers.single import Index, Scorer
from ...shared.progress import ProgressLog
from ...shared.storage.ragged import Strings
from .index import build_index, plain_index

_VECTORS_AT_ONCE = 32_768
_IN_MEMORY = 1 << 30  # bytes


def vectors_of(texts: Strings, encoding: Encoding) -> Iterator[np.ndarray]:
    """Of all passages in their order, a few at a time."""
    size = max(1, _VECTORS_AT_ONCE // encoding.encoder.scorer.num_places("passage"))
    encoding.on_progress = ProgressLog("Passages encoded", len(texts))
    for start in range(0, len(texts), size):
        yield encoding(texts, "passage", np.arange(start, min(len(texts), start + size))).cpu().numpy()
    encoding.on_progress = lambda _: None


def index_of_texts(texts: Strings, encoding: Encoding) -> Index:
    """The vectors go through a file that has no name, and so goes when the index does."""
    with tempfile.TemporaryFile() as file:
        shape = ()
        for part in vectors_of(texts, encoding):
            file.write(part.data)
            shape = (len(texts), *part.shape[1:])
        file.flush()
        return index_of(np.memmap(file, np.float32, "c", shape=shape), encoding.encoder)


def index_of(vectors: np.ndarray, encoder: Encoder) -> Index:
    if vectors.nbytes > _IN_MEMORY:
        return _Mapped(torch.from_numpy(vectors), encoder.scorer)
    return build_index(encoder.scorer, plain_index(encoder.device), torch.from_numpy(vectors).to(encoder.device))


class _Mapped:
    """On the host, since a query reads each vector once."""

    def __init__(self, vectors: Tensor, scorer: Scorer) -> None:
        self._parts, self._scorer = vectors.split(max(1, _VECTORS_AT_ONCE // scorer.num_places("passage"))), scorer

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        scores, places = torch.cat([self._scorer.scores(queries.cpu(), part) for part in self._parts], 1).topk(k)
        return scores.numpy(), places.numpy()
