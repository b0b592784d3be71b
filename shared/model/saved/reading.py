"""From a model's files to its recipe. Every saved option is honoured, known to change no vector, or refused."""

import json
import logging
import string
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...storage.publish import FORMAT, check_format
from ..recipe import IDENTITY, OWN_LIMIT, Chat, ColBERT, Module, Recipe
from .layout import FORWARD, MODEL_FILE, MODULES_FILE, POOLING_FLAGS, ROUTER_FILE, TEXT_FILE

_HEAD_KEYS = {
    "Dense": ("in_features", "out_features", "bias", "activation_function"),
    "LayerNorm": ("dimension",),
    "Normalize": (),
}
_PYLATE = ColBERT("[Q] ", "[D] ", True, False, tuple(string.punctuation))
# How a model is run, and not what it computes. A file never gets to say that its code is trusted.
_RUNTIME = ("trust_remote_code", "dtype", "torch_dtype", "attn_implementation", "_attn_implementation", "device_map")

logger = logging.getLogger(__name__)


class _Options:
    """The options in one file. Whichever is not taken is refused, unless it is switched off."""

    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        self._path, self._left = path, dict(values)

    def take(self, *keys: str, default: Any = None) -> Any:
        return next((value for value in [self._left.pop(key, None) for key in keys] if value is not None), default)

    def expect(self, key: str, *allowed: Any) -> Any:
        """The first that is allowed stands for a missing one."""
        if (value := self.take(key, default=allowed[0])) not in allowed:
            self.refuse(key, value)
        return value

    def refuse(self, key: str, value: Any) -> None:
        raise UserError(
            f"{self._path} has the option {key}={json.dumps(value)[:80]}, which ance cannot honour. "
            "Choose another model, or remove the option if the model works without it."
        )

    @contextmanager
    def within(self, key: str) -> Iterator["_Options"]:
        with _options(self._path, self.take(key, default={})) as inner:
            yield inner


@contextmanager
def _options(path: Path, values: dict[str, Any] | None = None) -> Iterator[_Options]:
    options = _Options(path, _json(path) if values is None else values)
    yield options
    for key, value in options._left.items():
        if value not in (None, {}, []):
            options.refuse(key, value)


def read_recipe(folder: Path) -> Recipe:
    if (folder / "adapter_config.json").is_file():
        raise UserError(f"{folder} holds an adapter, which ance cannot load. Merge it into the model first.")
    if not (folder / MODULES_FILE).is_file():
        return _read_raw(folder)
    modules = [_module(folder / entry["path"], entry["type"]) for entry in _json(folder / MODULES_FILE)]
    with _options(folder / MODEL_FILE) as model:
        model.take("__version__", "requirements")
        check_format(model.take("ance_format", default=FORMAT), folder)
        kind = model.expect("model_type", "SentenceTransformer", "ColBERT", "MultiVectorEncoder")
        if kind == "MultiVectorEncoder":
            model.expect("similarity_fn_name", "maxsim")
            recipe = _read_multi_vector(modules)
        elif [module.kind for module in modules[:2]] == ["Transformer", "Dense"]:
            recipe = _read_pylate(modules, model)
        else:
            recipe = _read_router(modules) if modules[0].kind == "Router" else _read_tower(modules)
            recipe = replace(recipe, similarity=model.take("similarity_fn_name", default="cosine"))
        if blocks := model.take("ance_blocks"):
            recipe = replace(recipe, scoring="maxp", blocks=blocks)
        return _with_prompts(replace(recipe, width=model.take("truncate_dim")), model)


def _with_prompts(recipe: Recipe, model: _Options) -> Recipe:
    """As `encode_query` and `encode_document` choose them. The default prompt is for neither."""
    prompts = {name: text or "" for name, text in model.take("prompts", default={}).items()}
    name = next((name for name in ("document", "passage", "corpus") if name in prompts), "document")
    query, passage = prompts.pop("query", ""), prompts.get(name, "")
    prompts.pop("document", None)
    if unused := [other for other, text in prompts.items() if text and other != name and not (query and passage)]:
        logger.info(
            "The model's prompts %s are kept, but not applied. To search with one, set model.query_prompt or "
            "model.passage_prompt to its text.",
            ", ".join(unused[:6]),
        )
    default = model.take("default_prompt_name")
    return replace(recipe, query_prompt=query, passage_prompt=passage, other_prompts=prompts, default_prompt=default)


def _read_raw(folder: Path) -> Recipe:
    """A transformers model, or one from Stanford's ColBERT code, whose Linear layer lies among its weights."""
    if _json(folder / "config.json").get("architectures") != ["HF_ColBERT"]:
        return Recipe(folder, is_retriever=False)
    own = _json(folder / "artifact.metadata")
    markers = own.get("query_token_id", "[unused0]"), own.get("doc_token_id", "[unused1]")
    skipped = _PYLATE.skiplist_words if own.get("mask_punctuation", True) else ()
    rules = ColBERT(*markers, True, own.get("attend_to_mask_tokens", False), skipped)
    linear = {"out_features": own.get("dim", 128), "bias": False, "activation_function": IDENTITY}
    lengths = {"query_tokens": own.get("query_maxlen", 32), "passage_tokens": own.get("doc_maxlen", 180)}
    return Recipe(folder, head=(Module("Dense", linear, folder),), scoring="late", colbert=rules, **lengths)


def _read_tower(modules: list[Module]) -> Recipe:
    _check_kinds(modules, ["Transformer", "Pooling"], set(_HEAD_KEYS))
    with _module_options(modules[1]) as pooling:
        pooling.take("word_embedding_dimension", "embedding_dimension")
        flagged = [mode for mode, flag in POOLING_FLAGS.items() if pooling.take(flag)]
        modes, pools_prompt = pooling.take("pooling_mode", default=flagged), pooling.take("include_prompt")
    return replace(
        _read_transformer(modules[0]),
        pooling=(modes,) if isinstance(modes, str) else tuple(modes),
        pools_prompt=pools_prompt is not False,
        head=tuple(_read_head(module, "sentence_embedding") for module in modules[2:]),
    )


def _read_router(modules: list[Module]) -> Recipe:
    folder = modules[0].folder or Path()
    with _options(folder / ROUTER_FILE) as router:
        types, routes = router.take("types"), router.take("structure")
        if routes.keys() != {"query", "document"}:
            router.refuse("structure", list(routes))
        with router.within("parameters") as parameters:
            parameters.take("default_route", "allow_empty_key")
    query, passage = (
        _read_tower([_module(folder / name, types[name]) for name in routes[route]] + modules[1:])
        for route in ("query", "document")
    )
    return replace(passage, query_tower=query, query_tokens=query.query_tokens or query.passage_tokens)


def _read_pylate(modules: list[Module], model: _Options) -> Recipe:
    _check_kinds(modules, ["Transformer"], {"Dense"})
    model.expect("similarity_fn_name", "MaxSim", "maxsim", "cosine")
    return replace(
        _read_transformer(modules[0]),
        head=tuple(_read_head(module, "token_embeddings") for module in modules[1:]),
        scoring="late",
        colbert=ColBERT(**{key: model.take(key, default=usual) for key, usual in asdict(_PYLATE).items()}),
        query_tokens=model.take("query_length", default=32),
        passage_tokens=model.take("document_length", default=180),
    )


def _read_multi_vector(modules: list[Module]) -> Recipe:
    """sentence-transformers' own form of late interaction, where markers are prompts."""
    _check_kinds(modules, ["Transformer"], {"Dense", "MultiVectorMask", "Normalize"})
    *head, last = [module for module in modules[1:] if module.kind != "MultiVectorMask"] or modules
    if last.kind != "Normalize" or any(module.kind != "Dense" for module in head):
        raise UserError(f"{modules[0].folder} does not end by normalising its vectors. Choose a model that does.")
    recipe, skipped = _read_transformer(modules[0]), []
    for module in modules:
        if module.kind == "MultiVectorMask":
            with _module_options(module) as mask:
                skipped += mask.take("skiplist_words", default=[])
                mask.expect("skiplist_tasks", ["document"])
    return replace(
        recipe,
        head=tuple(_read_head(module, "token_embeddings") for module in head),
        scoring="late",
        is_pylate=False,
        colbert=replace(recipe.colbert, skiplist_words=tuple(skipped)),
    )


def _read_transformer(module: Module) -> Recipe:
    folder = module.folder or Path()
    with _options(min(folder.glob("sentence_*_config.json"), default=folder / TEXT_FILE)) as text:
        text.take("unpad_inputs")
        text.expect("transformer_task", "feature-extraction")
        text.expect("module_output_name", "token_embeddings")
        config, tokenizer, model = (
            {key: value for key, value in text.take(*keys, default={}).items() if key not in _RUNTIME}
            for keys in (
                ("config_args", "config_kwargs"),
                ("tokenizer_args", "processor_kwargs"),
                ("model_args", "model_kwargs"),
            )
        )
        if model.keys() - {"add_pooling_layer"}:
            text.refuse("model_kwargs", model)
        limit = tokenizer.pop("model_max_length", text.take("max_seq_length"))
        lengths = text.take("query_length"), text.take("document_length")
        with text.within("processing_kwargs") as processing:
            processing.take("image", "audio", "video")
            chat = _read_chat(text, processing.take("chat_template", default={}))
            with processing.within("text") as cutting:
                cutting.take("padding")
                cutting.expect("truncation", "longest_first", True)
                forced = cutting.take("max_length")
        recipe = Recipe(
            folder,
            config_options=config,
            tokenizer_options=tokenizer,
            chat=chat,
            lower_case=text.take("do_lower_case", default=False),
            query_tokens=forced or lengths[0] or (limit or OWN_LIMIT if lengths[1] else None),
            passage_tokens=forced or lengths[1] or limit,
        )
        with text.within("query_expansion") as expansion:
            if not (length := expansion.take("length")):
                return recipe
            rules = ColBERT(do_query_expansion=True, attend_to_expansion_tokens=expansion.take("attend", default=False))
            if expansion.expect("strategy", "fixed", "min") == "fixed":
                return replace(recipe, colbert=rules, query_tokens=length)
            return replace(recipe, colbert=rules, expand_to=length)


def _read_chat(text: _Options, options: dict[str, Any]) -> Chat | None:
    with text.within("modality_config") as modalities:
        modalities.expect("text", FORWARD)
        message = modalities.expect("message", None, *(FORWARD | {"format": kind} for kind in ("flat", "structured")))
    if message and options.keys() & {"padding", "truncation", "max_length", "restore_suffix"}:
        text.refuse("chat_template", options)
    return Chat(message["format"], options) if message else None


def _read_head(module: Module, vectors: str) -> Module:
    with _module_options(module) as options:
        options.expect("use_residual", False)
        for key in ("module_input_name", "module_output_name"):
            options.expect(key, vectors)
        taken = {key: options.take(key) for key in _HEAD_KEYS[module.kind]}
    return replace(module, config={key: value for key, value in taken.items() if value is not None})


def _check_kinds(modules: list[Module], first: list[str], then: set[str]) -> None:
    kinds = [module.kind for module in modules]
    if kinds[: len(first)] != first or not then.issuperset(kinds[len(first) :]):
        raise UserError(
            f"{modules[0].folder} is made of {', '.join(kinds)}. Choose a model made of a {', a '.join(first)} and "
            f"then only {', '.join(sorted(then))} modules."
        )


def _module(folder: Path, type_name: str) -> Module:
    """A type is only ever compared, never imported. Another package's `Transformer` may do anything."""
    is_known = type_name.startswith(("sentence_transformers.", "pylate."))
    return Module(type_name.rpartition(".")[2] if is_known else type_name, folder=folder)


def _module_options(module: Module) -> Any:
    return _options((module.folder or Path()) / "config.json")


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
