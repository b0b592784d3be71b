"""A cross-encoder, which reads a query and a passage together: a teacher, or a reranker."""

import json
from collections.abc import Callable, Sequence

import numpy as np
import torch
import transformers

from ..errors import UserError
from .backbones.batch import by_token_budget
from .backbones.kernels import has_bf16
from .saved.hub import locate
from .saved.loading import explaining_bad_model, load_tokenizer, load_transformer

_MAX_TOKENS = 256


def is_cross_encoder(name: str) -> bool:
    config = locate(name) / "config.json"
    names = json.loads(config.read_bytes()).get("architectures") if config.is_file() else None
    return any(name.endswith("ForSequenceClassification") for name in names or ())


class CrossEncoder:
    def __init__(self, name: str, device: torch.device, exact: bool) -> None:
        if not is_cross_encoder(name):
            raise UserError(f"{name} is not a cross-encoder. Choose one such as cross-encoder/ms-marco-MiniLM-L6-v2.")
        with explaining_bad_model(name):
            self._model = load_transformer(locate(name), transformers.AutoModelForSequenceClassification)
            self._tokenizer = load_tokenizer(locate(name))
        self._model.to(device, torch.bfloat16 if has_bf16(device) and not exact else torch.float32)

    @torch.no_grad()
    def __call__(
        self, queries: Sequence[str], passages: Sequence[str], on_progress: Callable[[int], None] = lambda _: None
    ) -> np.ndarray:
        """For each pair, the probability that the passage is relevant."""
        limit, device = min(_MAX_TOKENS, self._tokenizer.model_max_length), self._model.device
        pairs = self._tokenizer(list(queries), list(passages), truncation=True, max_length=limit)
        found = np.empty(len(queries), np.float32)
        for group in by_token_budget(
            np.array([len(ids) for ids in pairs["input_ids"]]), 2048 if device.type == "cpu" else 65_536
        ):
            batch = self._tokenizer.pad(
                {key: [rows[i] for i in group] for key, rows in pairs.items()}, return_tensors="pt"
            )
            logits = self._model(**batch.to(device)).logits.float()
            found[group] = (logits[:, 0].sigmoid() if logits.shape[1] == 1 else logits.softmax(1)[:, -1]).cpu().numpy()
            on_progress(0)
        return found
