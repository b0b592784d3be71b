"""The device that this process computes on."""

import ctypes
import functools
import os
import platform

import torch

from ..errors import UserError
from .machine import visible_gpus


def default_device() -> torch.device:
    if _why_no_gpu():
        _keep_freed_memory()
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def refuse_unusable_gpus() -> None:
    """A run must not spend days on the CPU while its user believes that it has the cards."""
    if (cause := _why_no_gpu()) and (gpus := visible_gpus()):
        raise UserError(
            f"torch cannot use GPU {', '.join(gpus)}: {cause}. To train on the CPU, set CUDA_VISIBLE_DEVICES=''."
        )


@functools.cache
def _why_no_gpu() -> str | None:
    """The cause and the cure. Otherwise it selects this rank's GPU."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built for the CPU alone. Install one that is built for CUDA"
    try:
        torch.cuda.init()
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    except RuntimeError as error:
        return (
            f"{_first_sentence(error)}. This torch is built for CUDA {torch.version.cuda}. Install a driver for that "
            "(580 or newer for CUDA 13), or a torch that is built for an older CUDA"
        )
    try:
        torch.ones(1, device="cuda").sum().item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        return (
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}. Install one that has: "
            "for cards as old as the V100, a build for CUDA 12.6"
        )
    return None


def _first_sentence(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")


def make_deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore


def describe(device: torch.device) -> str:
    """The kind of processor, for choices that hold only on it."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else torch.backends.cpu.get_cpu_capability()


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the kernel at once, so each layer would pay page faults for its activations."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
