"""LAMB (You et al. 2020): Adam's direction, rescaled for each tensor to a fixed share of that tensor's own norm."""

from typing import Any

import torch


class Lamb(torch.optim.Optimizer):
    grad_scale, found_inf = torch.tensor(1.0), torch.tensor(0.0)  # as torch's fused optimisers take them

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "betas": (0.9, 0.999), "eps": 1e-6, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in () if self.found_inf else self.param_groups:
            first, second = group["betas"]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state.update(
                        step=weight.new_zeros(()), mean=torch.zeros_like(weight), square=torch.zeros_like(weight)
                    )
                count = state["step"].add_(1)
                weight.grad.div_(self.grad_scale)
                mean = state["mean"].lerp_(weight.grad, 1 - first) / (1 - first**count)
                square = state["square"].lerp_(weight.grad.square(), 1 - second) / (1 - second**count)
                update = mean.div_(square.sqrt_().add_(group["eps"])).add_(weight, alpha=group["weight_decay"])
                size, length = weight.norm(), update.norm()
                weight.addcmul_(update, torch.where((size > 0) & (length > 0), size / length, 1.0), value=-group["lr"])
