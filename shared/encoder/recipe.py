"""All that turns a transformer into a retriever, read from and written to the sentence-transformers layout."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError
from ..run.publish import FORMAT, check_format
from ..settings import ModelSettings

Role = Literal["query", "passage"]

_POOLING_FLAGS = {  # in the order in which sentence-transformers concatenates them
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_HEAD_KEYS = {
    "Dense": ("in_features", "out_features", "bias", "activation_function"),
    "LayerNorm": ("dimension",),
    "Normalize": (),
}
# E5 was trained with prefixes that its files do not mention.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?/?$")


@dataclass(frozen=True)
class Module:
    kind: str
    config: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None  # where its weights are; None for a module that starts untrained


@dataclass(frozen=True)
class Recipe:
    backbone: Path
    pooling: tuple[str, ...] = ()  # empty until the architecture has been seen
    pools_prompt: bool = True
    head: tuple[Module, ...] = ()
    similarity: str = "cosine"
    query_prompt: str = ""
    passage_prompt: str = ""
    query_tokens: int | None = None
    passage_tokens: int | None = None
    lower_case: bool = False

    def prompt(self, role: Role) -> str:
        return self.query_prompt if role == "query" else self.passage_prompt

    def max_tokens(self, role: Role) -> int:
        assert self.query_tokens and self.passage_tokens, "a loaded encoder knows its limits"
        return self.query_tokens if role == "query" else self.passage_tokens


def read_recipe(folder: Path, settings: ModelSettings) -> Recipe:
    """The model's own recipe, with what the settings change."""
    recipe = _read_layout(folder) if (folder / "modules.json").is_file() else Recipe(folder)
    if _E5.search(settings.name or "") and not recipe.query_prompt:
        recipe = replace(recipe, query_prompt="query: ", passage_prompt="passage: ")
    names = {"similarity", "query_prompt", "passage_prompt", "query_tokens", "passage_tokens"}
    recipe = replace(recipe, **settings.model_dump(include=names, exclude_none=True))
    if settings.pooling:
        recipe = replace(recipe, pooling=(settings.pooling,))
    if not (folder / "modules.json").is_file() and recipe.similarity == "cosine":
        recipe = replace(recipe, head=(*recipe.head, Module("Normalize")))
    if recipe.similarity not in ("cosine", "dot"):
        raise UserError(
            f"{settings.name} scores by {recipe.similarity} distance. Set model.similarity to cosine or dot."
        )
    return recipe


def layout_files(recipe: Recipe, width: int) -> dict[str, bytes]:
    """The recipe as files, in the older spelling, which every version of sentence-transformers reads."""
    flags = {flag: mode in recipe.pooling for mode, flag in _POOLING_FLAGS.items()}
    pooling = Module("Pooling", {"word_embedding_dimension": width, **flags, "include_prompt": recipe.pools_prompt})
    lengths = {"query_length": recipe.query_tokens, "document_length": recipe.passage_tokens}
    files: dict[str, Any] = {
        "modules.json": [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}],
        "sentence_bert_config.json": {"max_seq_length": recipe.passage_tokens, "do_lower_case": recipe.lower_case}
        | (lengths if recipe.query_tokens != recipe.passage_tokens else {}),
        "config_sentence_transformers.json": {
            "model_type": "SentenceTransformer",
            "prompts": {"query": recipe.query_prompt, "document": recipe.passage_prompt},
            "default_prompt_name": None,
            "similarity_fn_name": recipe.similarity,
            "ance_format": FORMAT,
        },
    }
    for index, module in enumerate((pooling, *recipe.head), 1):
        path, kind = f"{index}_{module.kind}", f"sentence_transformers.models.{module.kind}"
        files["modules.json"].append({"idx": index, "name": str(index), "path": path, "type": kind})
        files[f"{path}/config.json"] = module.config
    return {name: json.dumps(value, indent=2).encode() for name, value in files.items()}


def _read_layout(folder: Path) -> Recipe:
    modules = []
    for entry in _json(folder / "modules.json"):  # a type is only ever compared, never imported
        path = folder / entry["path"]
        modules.append(Module(entry["type"].rpartition(".")[2], _json(path / "config.json"), path))
    kinds = [module.kind for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= set(_HEAD_KEYS):
        raise UserError(
            f"{folder} is made of {', '.join(kinds)}. Choose a model made of a Transformer, a Pooling and then only "
            "Dense, LayerNorm and Normalize modules."
        )
    backbone, pooling = modules[0].folder or folder, modules[1].config
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    text, model = _json(backbone / "sentence_bert_config.json"), _json(folder / "config_sentence_transformers.json")
    check_format(model.get("ance_format", FORMAT), folder)
    prompts = model.get("prompts") or {}
    default = prompts.get(model.get("default_prompt_name")) or ""
    return Recipe(
        backbone=backbone,
        pooling=(modes,) if isinstance(modes, str) else tuple(modes),
        pools_prompt=pooling.get("include_prompt", True),
        head=tuple(_head_module(module) for module in modules[2:]),
        similarity=model.get("similarity_fn_name") or "cosine",
        query_prompt=prompts.get("query") or default,
        passage_prompt=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default,
        query_tokens=text.get("query_length"),
        passage_tokens=text.get("document_length") or text.get("max_seq_length"),
        lower_case=text.get("do_lower_case", False),
    )


def _head_module(module: Module) -> Module:
    if module.config.get("use_residual") or module.config.get("module_input_name") == "token_embeddings":
        raise UserError(f"{module.folder} is a kind of {module.kind} that ance cannot train. Choose another model.")
    return replace(module, config={key: module.config[key] for key in _HEAD_KEYS[module.kind] if key in module.config})


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
