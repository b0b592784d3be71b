"""Loading an encoder from the Hub or a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

from ...errors import UserError
from ...settings.schema import ModelSettings
from ..encoder import Encoder
from ..recipe import AS_SETTINGS, OWN_LIMIT, Module, Recipe, with_settings
from ..tokenizer import Tokenizer
from .hub import locate, verify
from .layout import WEIGHTS
from .reading import read_recipe

TRUST_VARIABLE = "ANCE_TRUST_REMOTE_CODE"  # not a setting, or a run directory could grant itself the right

_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)}


class Dense(nn.Module):
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, activation_function: str = "Tanh"
    ) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)
        self.activation = _ACTIVATIONS[activation_function.rpartition(".")[2]]()

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.linear(vectors))


class LayerNorm(nn.Module):
    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dimension)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.norm(vectors)


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def load_encoder(settings: ModelSettings, device: torch.device, max_automatic_tokens: int | None = None) -> Encoder:
    name = settings.name or ""
    folder = verify(locate(name))
    with explaining_bad_model(name):
        recipe = with_settings(read_recipe(folder), settings)
        encoder = _load_tower(recipe, settings, device, max_automatic_tokens)
        if recipe.query_tower:
            shared = {name: getattr(encoder.recipe, name) for name in (*AS_SETTINGS, "blocks")}
            if settings.lower_case is None:
                shared["lower_case"] = recipe.query_tower.lower_case
            encoder.query_tower = _load_tower(replace(recipe.query_tower, **shared), settings, device, None)
        return encoder


def is_code_trusted() -> bool:
    return os.environ.get(TRUST_VARIABLE) == "1"


@contextmanager
def explaining_bad_model(name: str) -> Iterator[None]:
    try:
        yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # transformers and safetensors raise all kinds for a folder that they cannot use
        if Path(name).is_absolute():
            Path(name).stat()  # FileNotFoundError: it was pruned while it was being read
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        cure = f"If you trust its code, set {TRUST_VARIABLE}=1" if "custom code" in reason else "Choose a text encoder"
        raise UserError(f"Cannot load the model {name}: {reason}. {cure}.") from None


def _load_tower(recipe: Recipe, settings: ModelSettings, device: torch.device, cap: int | None) -> Encoder:
    has_head = recipe.scoring == "late"
    transformer = load_transformer(recipe.transformer, transformers.AutoModel, has_head, **recipe.config_options)
    pretrained = load_tokenizer(recipe.transformer, **recipe.tokenizer_options)
    recipe = _completed(recipe, settings, transformer, pretrained, cap)
    head = nn.Sequential(*map(_load_module, recipe.head))
    return Encoder(transformer.to(device), head.to(device), recipe, Tokenizer(pretrained, recipe))


def load_tokenizer(folder: Path, **options: Any) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=is_code_trusted(), **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("its tokenizer files are missing")
    return tokenizer


def load_transformer(folder: Path, auto_class: Any, has_head: bool = False, **options: Any) -> Any:
    """Weights that are missing from the files are an error, not random; so is a head that would be left behind."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    trust = {"trust_remote_code": is_code_trusted()}
    config = transformers.AutoConfig.from_pretrained(folder, **trust, **options)
    config._attn_implementation = None  # the file could name a kernel to download and run
    if config.is_encoder_decoder or config.model_type in ("t5", "mt5"):
        auto_class = transformers.AutoModelForTextEncoding
    model, report = auto_class.from_pretrained(
        folder, config=config, dtype=torch.float32, output_loading_info=True, **trust
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
    lost = [key for key in report["unexpected_keys"] if key.startswith(("embeddingHead.", "linear."))]
    if lost and not has_head:
        raise ValueError(f"it has a head ({lost[0]}) that only its sentence-transformers version describes")
    return model


def _completed(recipe: Recipe, settings: ModelSettings, transformer: Any, pretrained: Any, cap: int | None) -> Recipe:
    """Fill in what only the architecture can tell."""
    config = transformer.config
    config.use_cache = False
    if not hasattr(config, "pad_token_id"):
        config.pad_token_id = None
    if getattr(transformer, "pooler", None) is not None:
        transformer.pooler.requires_grad_(False)
    positions = getattr(getattr(transformer, "embeddings", None), "position_embeddings", None)
    offset = getattr(positions, "padding_idx", None)
    hard_limit = getattr(config, "max_position_embeddings", 1 << 20) - (0 if offset is None else offset + 1)
    for key in ("passage_tokens", "query_tokens"):
        if (getattr(settings, key) or 0) > hard_limit:
            raise UserError(f"{settings.name} reads at most {hard_limit} tokens. Lower model.{key}.")
    limit, is_late = min(hard_limit, cap or hard_limit), recipe.scoring == "late"
    passage_tokens = settings.passage_tokens or min(recipe.passage_tokens or pretrained.model_max_length, limit)
    usual = 32 if is_late and recipe.is_pylate else passage_tokens
    saved = pretrained.model_max_length if recipe.query_tokens == OWN_LIMIT else recipe.query_tokens
    query_tokens = settings.query_tokens or (min(saved, limit) if saved else usual)
    is_decoder = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.architectures or ())
    is_causal = is_decoder and getattr(config, "is_causal", True)
    pooling = () if is_late else recipe.pooling or ("lasttoken" if is_causal else "mean",)
    first = {"in_features": config.hidden_size * max(1, len(pooling))}  # a new head does not know it yet
    head = tuple(
        replace(module, config=first | module.config) if module.kind == "Dense" else module for module in recipe.head
    )
    return replace(recipe, head=head, pooling=pooling, passage_tokens=passage_tokens, query_tokens=query_tokens)


def _load_module(module: Module) -> nn.Module:
    layer = {"Dense": Dense, "LayerNorm": LayerNorm, "Normalize": Normalize}[module.kind](**module.config)
    if module.folder and layer.state_dict():
        path = module.folder / WEIGHTS
        stored = (
            load_file(path)
            if path.exists()
            else torch.load(path.with_name("pytorch_model.bin"), "cpu", weights_only=True)
        )
        layer.load_state_dict({key: stored[key] for key in layer.state_dict()})
    elif isinstance(layer, Dense):
        nn.init.orthogonal_(layer.linear.weight)  # keeps the angles between vectors that the model has learnt
    return layer
