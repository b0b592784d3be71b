"""A recipe as files, in the sentence-transformers layout."""

import json
import string
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..run.publish import FORMAT, check_format
from .recipe import IDENTITY, Late, Module, Recipe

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
_COLBERT = Late("[Q] ", "[D] ", True, False, tuple(string.punctuation))


def read_recipe(folder: Path) -> Recipe:
    return _read_layout(folder) if (folder / "modules.json").is_file() else _read_raw(folder)


def layout_files(towers: list[tuple[Recipe, int]]) -> dict[str, bytes]:
    """Each tower's recipe and width as files, in the spelling that old and new sentence-transformers read."""
    main = towers[0][0]
    prompts = {"query": main.query_prompt, "document": main.passage_prompt}
    model = {"model_type": "SentenceTransformer", "prompts": prompts, "default_prompt_name": None}
    model |= {"similarity_fn_name": main.similarity, "ance_format": FORMAT}
    lengths, is_late = (
        {"query_length": main.query_tokens, "document_length": main.passage_tokens},
        main.scoring == "late",
    )
    if is_late:
        model |= {"model_type": "ColBERT", "similarity_fn_name": "MaxSim", **lengths, **asdict(main.late)}
    files: dict[str, Any] = {_MODEL_FILE: model | ({"ance_blocks": main.blocks} if main.scoring == "maxp" else {})}
    types, structure = {}, {}
    for recipe, width in towers:
        flags = {flag: mode in recipe.pooling for mode, flag in _POOLING_FLAGS.items()}
        pooling = {"word_embedding_dimension": width, **flags, "include_prompt": recipe.pools_prompt}
        text = {
            "max_seq_length": main.max_tokens("query" if recipe.route == "query" else "passage"),
            "do_lower_case": main.lower_case,
        }
        if main.query_tokens != main.passage_tokens and not recipe.route and not is_late:
            text |= lengths
        for index, module in enumerate((Module("Transformer", text), Module("Pooling", pooling), *recipe.head)):
            if is_late and module.kind == "Pooling":
                continue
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


def _read_raw(folder: Path) -> Recipe:
    """A transformers model, or one from Stanford's ColBERT code, whose Linear layer lies among its weights."""
    if _json(folder / "config.json").get("architectures") != ["HF_ColBERT"]:
        return Recipe(folder, is_retriever=False)
    own = _json(folder / "artifact.metadata")
    late = replace(
        _COLBERT,
        query_prefix=own.get("query_token_id", "[unused0]"),
        document_prefix=own.get("doc_token_id", "[unused1]"),
    )
    late = replace(late, attend_to_expansion_tokens=own.get("attend_to_mask_tokens", False))
    linear = Module(
        "Dense", {"out_features": own.get("dim", 128), "bias": False, "activation_function": IDENTITY}, folder
    )
    lengths = {"query_tokens": own.get("query_maxlen", 32), "passage_tokens": own.get("doc_maxlen", 180)}
    return Recipe(folder, head=(linear,), scoring="late", late=late, **lengths)


def _read_layout(folder: Path) -> Recipe:
    modules = [_module(folder / entry["path"], entry["type"]) for entry in _json(folder / "modules.json")]
    model = _json(folder / _MODEL_FILE)
    if [module.kind for module in modules[:2]] == ["Transformer", "Dense"]:
        late = replace(_COLBERT, **{key: model[key] for key in asdict(_COLBERT) if key in model})
        recipe = replace(_read_tower([modules[0], Module("Pooling"), *modules[1:]]), scoring="late", late=late)
        recipe = replace(
            recipe, query_tokens=model.get("query_length", 32), passage_tokens=model.get("document_length", 180)
        )
        model["similarity_fn_name"] = "cosine"
    elif modules[0].kind == "Router" and modules[0].folder:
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
    if "ance_blocks" in model:
        recipe = replace(recipe, scoring="maxp", blocks=model["ance_blocks"])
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
