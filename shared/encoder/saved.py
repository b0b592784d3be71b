"""Loading an encoder from the Hub or a folder, and saving it so that sentence-transformers loads it too."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..errors import UserError
from ..run.publish import MANIFEST, Published
from ..settings import ModelSettings
from .hub import locate
from .layout import layout_files, read_recipe
from .model import Encoder
from .recipe import Module, Recipe, with_settings
from .tokenizer import Tokenizer

TRUST_VARIABLE = "ANCE_TRUST_REMOTE_CODE"  # not a setting, or a run directory could grant itself the right
WEIGHTS = "model.safetensors"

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
    folder = locate(name)
    if (folder / MANIFEST).is_file() and b'"digest"' in (folder / MANIFEST).read_bytes():  # published by ance
        published = Published.open(folder)
        replace(
            published, files={name: entry for name, entry in published.files.items() if name.endswith(WEIGHTS)}
        ).verify()
    with explaining_bad_model(name):
        recipe = with_settings(read_recipe(folder), settings)
        encoder = _load_tower(recipe, settings, device, max_automatic_tokens)
        if recipe.query_tower:
            shared = {
                name: getattr(encoder.recipe, name)
                for name in ("similarity", "query_prompt", "query_tokens", "scoring")
            }
            encoder.query_tower = _load_tower(
                replace(recipe.query_tower, **shared), settings, device, max_automatic_tokens
            )
            if encoder.query_tower.tokenizer.vocabulary != encoder.tokenizer.vocabulary:
                raise ValueError("its towers have different vocabularies")
            encoder.files |= encoder.query_tower.files
        encoder.files |= layout_files([(tower.recipe, tower.backbone.config.hidden_size) for tower in encoder.towers])
        return encoder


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
    backbone, pretrained = load_pretrained(recipe.backbone, transformers.AutoModel, recipe.scoring == "late")
    recipe = _completed(recipe, settings, backbone, pretrained, cap)
    head = nn.Sequential(*map(_load_module, recipe.head))
    files = {
        str(Path(recipe.place(0, "Transformer"), name)): data
        for name, data in _pretrained_files(backbone, pretrained, recipe).items()
    }
    return Encoder(backbone.to(device), head.to(device), recipe, Tokenizer(pretrained, recipe), files)


def load_pretrained(folder: Path, auto_class: Any, has_head: bool = False) -> tuple[Any, Any]:
    model = load_transformer(folder, auto_class, has_head)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        folder, trust_remote_code=os.environ.get(TRUST_VARIABLE) == "1"
    )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("its tokenizer files are missing")
    return model, tokenizer


def load_transformer(folder: Path, auto_class: Any, has_head: bool = False) -> Any:
    """Weights that are missing from the files are an error, not random; so is a head that would be left behind."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    trust = {"trust_remote_code": os.environ.get(TRUST_VARIABLE) == "1"}
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    config._attn_implementation = None  # the file could name a kernel to download and run
    if config.is_encoder_decoder or config.model_type in ("t5", "mt5"):
        auto_class = transformers.AutoModelForTextEncoding
    model, report = auto_class.from_pretrained(
        folder, config=config, dtype=torch.float32, output_loading_info=True, **trust
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
    if not has_head and (
        lost := [key for key in report["unexpected_keys"] if key.startswith(("embeddingHead.", "linear."))]
    ):
        raise ValueError(f"it has a head ({lost[0]}) that only its sentence-transformers version describes")
    return model


def weight_files(encoder: Encoder) -> dict[str, dict[str, Tensor]]:
    """The live weights, by the file that holds them."""
    files = {}
    for tower in encoder.towers:
        for index, module in ((0, tower.backbone), *enumerate(tower.head, 2)):
            tied = dict(module.named_parameters(remove_duplicate=False)).keys() - dict(module.named_parameters())
            if weights := {key: value for key, value in module.state_dict().items() if key not in tied}:
                place = tower.recipe.place(index, type(module).__name__ if index else "Transformer")
                files[str(Path(place, WEIGHTS))] = weights
    return files


def save_files(folder: Path, files: Mapping[str, bytes | dict[str, Tensor]]) -> None:
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(contents, bytes):
            (folder / name).write_bytes(contents)
        else:
            save_file({key: value.contiguous() for key, value in contents.items()}, folder / name, {"format": "pt"})


def size_of(files: Mapping[str, bytes | dict[str, Tensor]]) -> int:
    return sum(
        len(file) if isinstance(file, bytes) else sum(t.nbytes for t in file.values()) for file in files.values()
    )


def load_weights(encoder: Encoder, folder: Path) -> None:
    """In place, so that an optimiser keeps pointing at them."""
    for name, weights in weight_files(encoder).items():
        stored = load_file(folder / name)
        for key, weight in weights.items():
            weight.copy_(stored[key])


def _completed(recipe: Recipe, settings: ModelSettings, backbone: Any, pretrained: Any, cap: int | None) -> Recipe:
    """Fill in what only the architecture can tell."""
    config = backbone.config
    backbone.config.use_cache = False
    if not hasattr(config, "pad_token_id"):
        config.pad_token_id = None
    if getattr(backbone, "pooler", None) is not None:
        backbone.pooler.requires_grad_(False)
    positions = getattr(getattr(backbone, "embeddings", None), "position_embeddings", None)
    offset = getattr(positions, "padding_idx", None)
    hard_limit = getattr(config, "max_position_embeddings", 1 << 20) - (0 if offset is None else offset + 1)
    for key in ("passage_tokens", "query_tokens"):
        if (getattr(settings, key) or 0) > hard_limit:
            raise UserError(f"{settings.name} reads at most {hard_limit} tokens. Lower model.{key}.")
    limit = min(hard_limit, cap or hard_limit)
    passage_tokens = settings.passage_tokens or min(recipe.passage_tokens or pretrained.model_max_length, limit)
    is_late = recipe.scoring == "late"
    query_tokens = settings.query_tokens or min(recipe.query_tokens or (32 if is_late else passage_tokens), hard_limit)
    is_decoder = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.architectures or ())
    pooling = () if is_late else recipe.pooling or ("lasttoken" if is_decoder else "mean",)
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


def _pretrained_files(backbone: Any, pretrained: Any, recipe: Recipe) -> dict[str, bytes]:
    pretrained.pad_token = pretrained.pad_token or pretrained.eos_token  # others pad, and decoders come without
    pretrained.padding_side = pretrained.truncation_side = "right"
    with tempfile.TemporaryDirectory() as scratch:
        backbone.config.save_pretrained(scratch)
        pretrained.save_pretrained(scratch)
        code = recipe.backbone.glob("*.py") if os.environ.get(TRUST_VARIABLE) == "1" else ()
        return {path.name: path.read_bytes() for path in (*Path(scratch).iterdir(), *code) if path.is_file()}
