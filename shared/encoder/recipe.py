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
_MODEL_FILE, _TEXT_FILE, _ROUTER_FILE = (
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "router_config.json",
)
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
    route: str = ""  # "document" or "query" for one of two towers
    query_tower: "Recipe | None" = None

    def place(self, index: int, kind: str) -> str:
        """The folder of a module within the saved model."""
        return f"{self.route}_{index}_{kind}" if self.route else f"{index}_{kind}" if index else ""

    def prompt(self, role: Role) -> str:
        return self.query_prompt if role == "query" else self.passage_prompt

    def max_tokens(self, role: Role) -> int:
        assert self.query_tokens and self.passage_tokens, "a loaded encoder knows its limits"
        return self.query_tokens if role == "query" else self.passage_tokens


def read_recipe(folder: Path, settings: ModelSettings) -> Recipe:
    """The model's own recipe, with what the settings change."""
    is_raw = not (folder / "modules.json").is_file()
    recipe = Recipe(folder) if is_raw else _read_layout(folder)
    if _E5.search(settings.name or "") and not recipe.query_prompt:
        recipe = replace(recipe, query_prompt="query: ", passage_prompt="passage: ")
    names = {"similarity", "query_prompt", "passage_prompt", "query_tokens", "passage_tokens", "lower_case"}
    recipe = replace(recipe, **settings.model_dump(include=names, exclude_none=True))
    if recipe.similarity not in ("cosine", "dot"):
        raise UserError(
            f"{settings.name} scores by {recipe.similarity} distance. Set model.similarity to cosine or dot."
        )
    if recipe.query_tower and settings.towers == 1:
        raise UserError(f"{settings.name} has two towers. Leave out model.towers.")

    def changed(tower: Recipe) -> Recipe:
        head = tower.head
        if settings.projection and not any(module.kind == "Dense" for module in head):
            linear = {"out_features": settings.projection, "activation_function": "torch.nn.modules.linear.Identity"}
            head = (Module("Dense", linear), Module("LayerNorm", {"dimension": settings.projection}))
        if (is_raw or head != tower.head) and recipe.similarity == "cosine":
            head = (*head, Module("Normalize"))
        return replace(tower, head=head, pooling=(settings.pooling,) if settings.pooling else tower.pooling)

    if not recipe.query_tower and settings.towers != 2:
        return changed(recipe)
    return replace(
        changed(recipe), route="document", query_tower=replace(changed(recipe.query_tower or recipe), route="query")
    )


def layout_files(towers: list[tuple[Recipe, int]]) -> dict[str, bytes]:
    """Each tower's recipe and width as files, in the spelling that old and new sentence-transformers read."""
    main = towers[0][0]
    prompts = {"query": main.query_prompt, "document": main.passage_prompt}
    model = {"model_type": "SentenceTransformer", "prompts": prompts, "default_prompt_name": None}
    files: dict[str, Any] = {_MODEL_FILE: model | {"similarity_fn_name": main.similarity, "ance_format": FORMAT}}
    types, structure = {}, {}
    for recipe, width in towers:
        flags = {flag: mode in recipe.pooling for mode, flag in _POOLING_FLAGS.items()}
        pooling = {"word_embedding_dimension": width, **flags, "include_prompt": recipe.pools_prompt}
        text = {
            "max_seq_length": main.max_tokens("query" if recipe.route == "query" else "passage"),
            "do_lower_case": main.lower_case,
        }
        if main.query_tokens != main.passage_tokens and not recipe.route:
            text |= {"query_length": main.query_tokens, "document_length": main.passage_tokens}
        for index, module in enumerate((Module("Transformer", text), Module("Pooling", pooling), *recipe.head)):
            place = recipe.place(index, module.kind)
            files[str(Path(place, "config.json" if index else _TEXT_FILE))] = module.config
            types[place] = f"sentence_transformers.models.{module.kind}"
            structure.setdefault(recipe.route, []).append(place)
    if main.route:
        files[_ROUTER_FILE] = {"types": types, "structure": structure, "parameters": {"default_route": "document"}}
        types = {"": "sentence_transformers.models.Router"}
    files["modules.json"] = [
        {"idx": i, "name": str(i), "path": path, "type": kind} for i, (path, kind) in enumerate(types.items())
    ]
    return {name: json.dumps(value, indent=2).encode() for name, value in files.items()}


def _read_layout(folder: Path) -> Recipe:
    modules = [_module(folder / entry["path"], entry["type"]) for entry in _json(folder / "modules.json")]
    if modules[0].kind == "Router" and modules[0].folder:
        router = _json(modules[0].folder / _ROUTER_FILE)
        query, recipe = (
            _read_tower(
                [_module(modules[0].folder / name, router["types"][name]) for name in router["structure"][route]]
                + modules[1:]
            )
            for route in ("query", "document")
        )
        recipe = replace(recipe, query_tower=query, query_tokens=query.passage_tokens)
    else:
        recipe = _read_tower(modules)
    model = _json(folder / _MODEL_FILE)
    check_format(model.get("ance_format", FORMAT), folder)
    prompts = model.get("prompts") or {}
    default = prompts.get(model.get("default_prompt_name")) or ""
    return replace(
        recipe,
        similarity=model.get("similarity_fn_name") or "cosine",
        query_prompt=prompts.get("query") or default,
        passage_prompt=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default,
    )


def _read_tower(modules: list[Module]) -> Recipe:
    kinds, backbone = [module.kind for module in modules], modules[0].folder
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= set(_HEAD_KEYS) or not backbone:
        raise UserError(
            f"{backbone} is made of {', '.join(kinds)}. Choose a model made of a Transformer, a Pooling and then only "
            "Dense, LayerNorm and Normalize modules."
        )
    pooling, text = modules[1].config, _json(backbone / _TEXT_FILE)
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    return Recipe(
        backbone=backbone,
        pooling=(modes,) if isinstance(modes, str) else tuple(modes),
        pools_prompt=pooling.get("include_prompt", True),
        head=tuple(_head_module(module) for module in modules[2:]),
        query_tokens=text.get("query_length"),
        passage_tokens=text.get("document_length") or text.get("max_seq_length"),
        lower_case=text.get("do_lower_case", False),
    )


def _module(folder: Path, type_name: str) -> Module:
    """A type is only ever compared, never imported."""
    return Module(type_name.rpartition(".")[2], _json(folder / "config.json"), folder)


def _head_module(module: Module) -> Module:
    if module.config.get("use_residual") or module.config.get("module_input_name") == "token_embeddings":
        raise UserError(f"{module.folder} is a kind of {module.kind} that ance cannot train. Choose another model.")
    return replace(module, config={key: module.config[key] for key in _HEAD_KEYS[module.kind] if key in module.config})


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
