"""Matrix products in 8-bit integers on x86 CPUs, for mining only.

A few channels of a transformer's activations are far larger than the rest, and would use up the 256 levels. So each
product is calibrated on the first batch that it sees: every channel is centred, and part of its range is moved into the
weights (SmoothQuant, Xiao et al. 2023).
"""

import torch
from torch import Tensor

from .kernels import Kernels, Product, has_bf16

_SMOOTHING = 0.8  # 0 leaves each channel's range in the activations, 1 moves it all into the weights


class Int8Kernels(Kernels):
    def __init__(self) -> None:
        super().__init__(torch.bfloat16 if has_bf16(torch.device("cpu")) else torch.float32)

    def product(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> Product:
        return _Int8Product(weight, bias, gelu, torch.float32)

    def product_for_attention(self, weight: Tensor, bias: Tensor) -> Product:
        return _Int8Product(weight, bias, False, self.dtype)


class _Int8Product:
    def __init__(self, weight: Tensor, bias: Tensor, gelu: bool, dtype: torch.dtype) -> None:
        self._weight, self._bias, self._dtype = weight, bias, dtype
        self._after = ("gelu", [], "none") if gelu else ("none", [], "")
        self._packed: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._packed is None:
            self._calibrate(inputs.float())
        is_scratch = self._weight.shape[0] < self._weight.shape[1]  # nothing else reads the feed-forward's wide middle
        levels = torch.addcmul(self._shift, inputs, self._gain, out=inputs if is_scratch else None)
        levels = levels.to(torch.int16).clamp_(0, 255).to(torch.uint8)  # the direct cast is not vectorised
        return torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self._packed, self._steps, self._zeros, self._bias, 1.0, 0, self._dtype, *self._after
        )

    def _calibrate(self, inputs: Tensor) -> None:
        low, high = inputs.amin(0), inputs.amax(0)
        centre, reach = (high + low) / 2, ((high - low) / 2).clamp(min=1e-3)
        smooth = reach**_SMOOTHING / self._weight.abs().amax(0).clamp(min=1e-5) ** (1 - _SMOOTHING)
        self._gain = 127 / (smooth * (reach / smooth).max())
        self._shift = 128.5 - centre * self._gain  # the half turns the cast's truncation into rounding
        weight = self._weight / self._gain
        # Without VNNI, pairs of products are summed in 16 bits, which full-range weights would overflow.
        self._steps = weight.abs().amax(1).clamp(min=1e-12) / (127 if torch.cpu._is_vnni_supported() else 63)
        levels = (weight / self._steps[:, None]).round()
        # The bias takes up the centring, and the mean error of rounding the weights.
        mean = inputs.mean(0)
        self._bias = self._bias + self._weight @ mean - self._steps * (levels @ (mean * self._gain + self._shift - 0.5))
        self._zeros = torch.zeros(len(levels), dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), list(inputs.shape))
