"""Exact inner-product search over one shard of vectors: by FAISS, or by torch on a GPU that FAISS cannot use well."""

import functools
import sys
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ...shared.model.scorers.single import Index, Scorer

IndexKind = Literal["faiss", "faiss-gpu", "torch", "torch-half", "faiss-candidates"]

_FAISS_GPU_MAX_K = 2048
_GROUP = 32


class FaissIndex:
    def __init__(self, vectors: Tensor, on_gpu: bool) -> None:
        faiss = import_faiss()
        self._vectors, self._on_gpu = vectors, on_gpu
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        if on_gpu:
            self._index = faiss.index_cpu_to_gpu(_gpu_resources(), vectors.device.index, self._index)
        self._index.add(vectors.cpu().numpy())

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        if self._on_gpu and k > _FAISS_GPU_MAX_K:
            return TorchIndex(self._vectors, half=False).search(queries, k)
        return self._index.search(queries.cpu().numpy(), k)


class TorchIndex:
    """Scores a tile of queries at a time. Half-precision inputs still give float32 scores."""

    def __init__(self, vectors: Tensor, half: bool, tile_bytes: int = 1 << 30) -> None:
        self._size, self._tile_bytes = len(vectors), tile_bytes
        self._half = half and bool(vectors.abs().max() < 100)  # far from overflowing
        self._vectors = torch.nn.functional.pad(
            vectors.half() if self._half else vectors, (0, 0, 0, -self._size % _GROUP)
        )

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        while True:
            num_rows = max(1, self._tile_bytes // (4 * len(self._vectors)))
            try:
                scores, places = zip(*(self._search_tile(tile, k) for tile in queries.split(num_rows)), strict=True)
                return torch.cat(scores).cpu().numpy(), torch.cat(places).cpu().numpy()
            except torch.OutOfMemoryError:
                if num_rows == 1:
                    raise
                self._tile_bytes //= 2

    def _search_tile(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        queries = queries.to(self._vectors)
        scores = torch.mm(queries, self._vectors.T, torch.float32) if self._half else queries @ self._vectors.T
        scores[:, self._size :] = -torch.inf
        if self._size < 4 * k * _GROUP:
            return scores.topk(k)
        # The best k scores lie in the k groups with the best maxima, and a maximum is far cheaper than a top k.
        groups = scores.unflatten(1, (_GROUP, -1))
        best = groups.amax(1).topk(k, sorted=False).indices
        places = (best[:, None, :] + groups.shape[2] * torch.arange(_GROUP, device=best.device)[:, None]).flatten(1)
        scores, chosen = scores.gather(1, places).topk(k)
        return scores, places.gather(1, chosen)


def build_index(scorer: Scorer, kind: IndexKind, passages: Tensor) -> Index:
    return scorer.index(passages, functools.partial(flat_index, kind), by_candidates=kind == "faiss-candidates")


def flat_index(kind: IndexKind, vectors: Tensor) -> Index:
    if kind.startswith("faiss"):
        return FaissIndex(vectors, on_gpu=kind == "faiss-gpu")
    return TorchIndex(vectors, half=kind == "torch-half")


def plain_index(device: torch.device) -> IndexKind:
    """Float32, with no probe. On macOS, FAISS's OpenMP runtime crashes beside torch's."""
    return "faiss" if device.type == "cpu" and sys.platform != "darwin" else "torch"


def import_faiss() -> Any:
    import faiss

    return faiss


@functools.cache
def _gpu_resources() -> Any:
    """One set for the process: each holds its own scratch memory on the card."""
    resources = import_faiss().StandardGpuResources()
    resources.setTempMemory(512 << 20)
    return resources
