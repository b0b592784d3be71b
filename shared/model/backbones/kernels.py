"""The arithmetic of a transformer layer, in the variants that devices and jobs call for."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Product = Callable[[Tensor], Tensor]


class Kernels:
    """Differentiable: products in `dtype`, sums and norms in float32. This is what training uses."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        self.stream_dtype = torch.float32  # of the hidden state between products

    def product(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> Product:
        weight, bias = weight.to(self.dtype), bias.to(self.dtype)

        def multiply(inputs: Tensor) -> Tensor:
            outputs = functional.linear(inputs.to(self.dtype), weight, bias)
            return functional.gelu(outputs) if gelu else outputs

        return multiply

    def product_for_attention(self, weight: Tensor, bias: Tensor) -> Product:
        return self.product(weight, bias)

    def add_and_norm(self, norm: Any) -> Callable[[Tensor, Tensor], Tensor]:
        weight, bias = norm.weight.to(self.stream_dtype), norm.bias.to(self.stream_dtype)
        return functools.partial(_add_and_norm, weight=weight, bias=bias, eps=norm.eps)


class OneDNNKernels(Kernels):
    """Inference on a CPU. oneDNN fuses GELU into the product, and on AMD processors is twice as fast as MKL."""

    def product(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> Product:
        packed, bias = torch.ops.mkldnn._reorder_linear_weight(weight.to(self.dtype), 1024), bias.to(self.dtype)
        after = ("gelu", [], "none") if gelu else ("none", [], "")
        return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs.to(self.dtype), packed, bias, *after)


class HalfGPUKernels(Kernels):
    """Inference on a GPU, wholly in half precision: GELU fused into the product, and the sum into the norm."""

    def __init__(self, dtype: torch.dtype, compiled: bool) -> None:
        self.dtype = self.stream_dtype = dtype
        self.compiled = compiled

    def product(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> Product:
        if not gelu:
            return super().product(weight, bias)
        return functools.partial(
            torch._addmm_activation, bias.to(self.dtype), mat2=weight.to(self.dtype).T, use_gelu=True
        )

    def add_and_norm(self, norm: Any) -> Callable[[Tensor, Tensor], Tensor]:
        plain: Any = super().add_and_norm(norm)
        return functools.partial(_compiled_add_and_norm(), **plain.keywords) if self.compiled else plain


def exact_kernels(device: torch.device) -> Kernels:
    """The plain path: float32 throughout."""
    return OneDNNKernels() if device.type == "cpu" and has_onednn() else Kernels()


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def has_bf16(device: torch.device) -> bool:
    """Natively: emulated bf16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return has_onednn() and torch.cpu._is_avx512_bf16_supported()


def _add_and_norm(hidden: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(hidden + update, weight.shape, weight, bias, eps)


@functools.cache
def _compiled_add_and_norm() -> Callable[..., Tensor]:
    return torch.compile(_add_and_norm)
