"""The update rule and its schedule. The rate is a function of the step, so a resumed run cannot restart it."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from ..shared.model.encoder import Encoder
from ..shared.run import format_1
from ..shared.settings.schema import TrainSettings
from .lamb import Lamb


def learning_rate(settings: TrainSettings, step: int) -> float:
    assert settings.lr and settings.steps and settings.lr_warmup_steps is not None
    peak, steps, start = settings.lr, settings.steps, settings.warm_start_steps or 0
    if settings.warm_start_lr:
        peak, step, steps = (
            (settings.warm_start_lr, step, start) if step < start else (peak, step - start, steps - start)
        )
    if step < settings.lr_warmup_steps:
        return peak * (step + 1) / settings.lr_warmup_steps
    return peak * (steps - step) / (steps - settings.lr_warmup_steps)


class Optimizer:
    def __init__(self, model: Encoder, settings: TrainSettings, scale_loss: bool) -> None:
        self._settings = settings
        self._parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        words = {tower.transformer.get_input_embeddings().weight for tower in model.towers}
        groups = [
            {
                "params": [p for p in self._parameters.values() if (p in words, p.ndim > 1) == (is_words, is_matrix)],
                "weight_decay": settings.weight_decay if is_matrix else 0.0,
                "lr_factor": settings.embedding_lr_factor if is_words else 1.0,
            }
            for is_words, is_matrix in ((True, True), (False, True), (False, False))
        ]
        self._rule = Lamb(groups) if settings.optimizer == "lamb" else torch.optim.AdamW(groups, fused=True)
        self._keeps_gradients = model.device.type == "cpu"  # fresh memory for them costs a page fault every 4 kB
        for parameter in self._parameters.values() if self._keeps_gradients else ():
            parameter.grad = torch.zeros_like(parameter)  # so that the first step after a restart is like any other
        self._scale_loss = scale_loss
        self.loss_scale = torch.tensor(2.0**14 if scale_loss else 1.0, device=model.device)  # for fp16's gradients

    def step(self, step: int) -> Tensor:
        """Apply the gradients, unless they are not finite. Returns their norm. The host waits for none of it."""
        norm, rule = self.gradient_norm(), cast(Any, self._rule)
        # As under torch's GradScaler, the rule divides by the one and does nothing if the other is set.
        rule.grad_scale = ((norm + 1e-6) / self._settings.max_grad_norm).clamp(min=1) * self.loss_scale
        rule.found_inf = (~norm.isfinite()).float()
        for group in rule.param_groups:
            group["lr"] = learning_rate(self._settings, step) * group["lr_factor"]
        rule.step()
        if self._scale_loss:
            self.loss_scale *= torch.where(norm.isfinite(), 2.0 if step % 1000 == 999 else 1.0, 0.5)
        self.discard_gradients()
        return norm

    def gradient_norm(self) -> Tensor:
        return nn.utils.get_total_norm(self._gradients()) / self.loss_scale

    def _gradients(self) -> list[Tensor]:
        return [value.grad for value in self._parameters.values() if value.grad is not None]

    def discard_gradients(self) -> None:
        self._rule.zero_grad(set_to_none=not self._keeps_gradients)

    def state(self) -> dict[str, Tensor]:
        tensors = {"loss_scale": self.loss_scale}
        for name, parameter in self._parameters.items():
            tensors |= {f"{name}/{key}": value for key, value in self._rule.state.get(parameter, {}).items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        if self._scale_loss and tensors["loss_scale"] != 1:
            self.loss_scale.copy_(tensors["loss_scale"])
        for path, value in tensors.items():
            name, _, key = format_1.parameter_name(path).rpartition("/")
            if name:
                self._rule.state[self._parameters[name]][key] = value.to(self._parameters[name].device, copy=True)
