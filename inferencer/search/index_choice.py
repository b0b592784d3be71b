"""Which index is the fastest that works on this device."""

import json
import subprocess
import sys
import time

import numpy as np
import torch

from .index import IndexKind, flat_index, import_faiss, plain_index

_PROBE_SECONDS = 90


def fastest_index(device: torch.device, exact: bool) -> IndexKind:
    """On a GPU, FAISS is tried in a child process: a build without kernels for the card aborts or hangs."""
    if device.type != "cuda":
        return plain_index(device)
    fallback: IndexKind = "torch" if exact else "torch-half"
    if not hasattr(import_faiss(), "StandardGpuResources"):
        return fallback
    return probe_in_child([sys.executable, "-P", "-m", __name__, str(device), fallback], fallback)


def probe_in_child(command: list[str], fallback: IndexKind, timeout: float = _PROBE_SECONDS) -> IndexKind:
    try:
        seconds = json.loads(
            subprocess.run(command, capture_output=True, check=True, timeout=timeout).stdout.splitlines()[-1]
        )
    except (subprocess.SubprocessError, ValueError, IndexError):
        return fallback
    return min(seconds, key=seconds.get)


def _time_indexes(device: torch.device, kinds: list[IndexKind]) -> dict[IndexKind, float]:
    vectors = torch.nn.functional.normalize(torch.randn(100_000, 768, device=device))
    seconds: dict[IndexKind, float] = {}
    for kind in kinds:
        index = flat_index(kind, vectors)
        assert (index.search(vectors[:64], 200)[1][:, 0] == np.arange(64)).all(), f"{kind} gives wrong answers"
        started = time.perf_counter()
        index.search(vectors[:4096], 200)
        seconds[kind] = time.perf_counter() - started
    return seconds


if __name__ == "__main__":
    print(json.dumps(_time_indexes(torch.device(sys.argv[1]), ["faiss-gpu", sys.argv[2]])))  # type: ignore
