"""Saving an encoder in the spelling that old and new sentence-transformers read."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...errors import UserError
from ..encoder import Encoder
from ..recipe import Module, Recipe
from .layout import FORWARD, MODEL_FILE, MODULES_FILE, POOLING_FLAGS, ROUTER_FILE, TEXT_FILE, WEIGHTS
from .loading import is_code_trusted, load_tokenizer

Files = Mapping[str, bytes | dict[str, Tensor]]

_FORMAT = 1  # of a model's own files
_PROBE = "Some MIXED-case Text,  with Ünïcode."


def weight_files(encoder: Encoder) -> dict[str, dict[str, Tensor]]:
    """The live weights, by the file that holds them."""
    files = {}
    for tower in encoder.towers:
        for index, module in ((0, tower.transformer), *enumerate(tower.head, 2)):
            tied = dict(module.named_parameters(remove_duplicate=False)).keys() - dict(module.named_parameters())
            if weights := {key: value for key, value in module.state_dict().items() if key not in tied}:
                place = tower.recipe.place(index, type(module).__name__ if index else "Transformer")
                files[str(Path(place, WEIGHTS))] = weights
    return files


def config_files(encoder: Encoder) -> dict[str, bytes]:
    """All that is saved beside the weights."""
    files = {name: json.dumps(value, indent=2).encode() for name, value in _layout(encoder).items()}
    for tower in encoder.towers:
        files |= {str(Path(tower.recipe.place(0, "Transformer"), name)): data for name, data in _own(tower).items()}
    return files


def save_files(folder: Path, files: Files) -> None:
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(contents, bytes):
            (folder / name).write_bytes(contents)
        else:
            save_file({key: value.contiguous() for key, value in contents.items()}, folder / name, {"format": "pt"})


def size_of(files: Files) -> int:
    return sum(
        len(file) if isinstance(file, bytes) else sum(t.nbytes for t in file.values()) for file in files.values()
    )


def load_weights(encoder: Encoder, folder: Path) -> None:
    """In place, so that an optimiser keeps pointing at them."""
    for name, weights in weight_files(encoder).items():
        stored = load_file(folder / name)
        for key, weight in weights.items():
            weight.copy_(stored[key])


def _layout(encoder: Encoder) -> dict[str, Any]:
    main = encoder.recipe
    files: dict[str, Any] = {MODEL_FILE: _model_config(main)}
    types, structure = {}, {}
    for tower in encoder.towers:
        for index, module in _modules(tower.recipe, tower.transformer.config.hidden_size).items():
            place = tower.recipe.place(index, module.kind)
            files[str(Path(place, "config.json" if index else TEXT_FILE))] = module.config
            package = "multi_vector_encoder.modules" if module.kind == "MultiVectorMask" else "models"
            types[place] = f"sentence_transformers.{package}.{module.kind}"
            structure.setdefault(tower.recipe.route, []).append(place)
    if main.route:
        files[ROUTER_FILE] = {"types": types, "structure": structure, "parameters": {"default_route": "document"}}
        types = {"": "sentence_transformers.models.Router"}
    entries = [{"idx": i, "name": str(i), "path": path, "type": kind} for i, (path, kind) in enumerate(types.items())]
    return files | {MODULES_FILE: entries}


def _model_config(recipe: Recipe) -> dict[str, Any]:
    prompts = {"query": recipe.query_prompt, "document": recipe.passage_prompt} | recipe.other_prompts
    config = {"model_type": "SentenceTransformer", "prompts": prompts, "default_prompt_name": recipe.default_prompt}
    config |= {"similarity_fn_name": recipe.similarity, "ance_format": _FORMAT}
    if recipe.width:
        config["truncate_dim"] = recipe.width
    if recipe.scoring != "late":
        return config | ({"ance_blocks": recipe.blocks} if recipe.scoring == "maxp" else {})
    if not recipe.is_pylate:
        return config | {"model_type": "MultiVectorEncoder", "similarity_fn_name": "maxsim"}
    return config | {
        "model_type": "ColBERT",
        "similarity_fn_name": "MaxSim",
        **_lengths(recipe),
        **asdict(recipe.colbert),
    }


def _modules(recipe: Recipe, width: int) -> dict[int, Module]:
    """By their numbers in the folders' names. The head starts at 2, with or without a Pooling before it."""
    text: dict[str, Any] = {"max_seq_length": recipe.max_tokens("query" if recipe.route == "query" else "passage")}
    text["do_lower_case"] = recipe.lower_case
    if recipe.chat:
        text["modality_config"] = {"text": FORWARD, "message": FORWARD | {"format": recipe.chat.format}}
        text |= {"module_output_name": "token_embeddings", "processing_kwargs": {"chat_template": recipe.chat.options}}
    modules, rules = {0: Module("Transformer", text), **dict(enumerate(recipe.head, 2))}, recipe.colbert
    if recipe.scoring != "late":
        text |= _lengths(recipe) if recipe.query_tokens != recipe.passage_tokens and not recipe.route else {}
        flags = {flag: mode in recipe.pooling for mode, flag in POOLING_FLAGS.items()}
        is_in_order = recipe.pooling == tuple(mode for mode in POOLING_FLAGS if mode in recipe.pooling)
        modes = flags if is_in_order else {"pooling_mode": recipe.pooling}
        modules[1] = Module(
            "Pooling", {"word_embedding_dimension": width, **modes, "include_prompt": recipe.pools_prompt}
        )
    elif not recipe.is_pylate:
        text |= _lengths(recipe)
        if rules.do_query_expansion:
            limit = recipe.max_tokens("query")
            how = {"strategy": "min" if recipe.expand_to else "fixed", "attend": rules.attend_to_expansion_tokens}
            text["query_expansion"] = how | {"length": min(recipe.expand_to or limit, limit)}
        on_tokens = {"module_input_name": "token_embeddings"}
        head = [Module("Dense", module.config | on_tokens) for module in recipe.head]
        head += [Module("MultiVectorMask", {"skiplist_words": rules.skiplist_words}), Module("Normalize", on_tokens)]
        modules |= dict(enumerate(head, 2))
    return dict(sorted(modules.items()))


def _lengths(recipe: Recipe) -> dict[str, int | None]:
    return {"query_length": recipe.query_tokens, "document_length": recipe.passage_tokens}


def _own(tower: Encoder) -> dict[str, bytes]:
    """transformers' files. The tokenizer in them gives ance's ids by itself, whichever library loads it."""
    pretrained, backend = tower.tokenizer.pretrained, tower.tokenizer.backend
    pretrained.pad_token = pretrained.pad_token or pretrained.eos_token  # others pad, and decoders come without
    pretrained.padding_side = "right"
    for tokenizer in (lambda: pretrained, lambda: _generic(pretrained, backend)):
        with tempfile.TemporaryDirectory() as scratch:
            tower.transformer.config.save_pretrained(scratch)
            tokenizer().save_pretrained(scratch)
            code = list(tower.recipe.transformer.glob("*.py")) if is_code_trusted() else []
            files = {path.name: path.read_bytes() for path in (*Path(scratch).iterdir(), *code) if path.is_file()}
            save_files(Path(scratch), files)
            if load_tokenizer(Path(scratch))(_PROBE)["input_ids"] == backend.encode(_PROBE).ids:
                return files
    raise UserError(
        f"The tokenizer of {tower.recipe.transformer} would not be the same once saved. Choose another model."
    )


def _generic(pretrained: Any, backend: Any) -> Any:
    """A model's own tokenizer class builds its steps afresh on loading, and would lose what was added to them."""
    names = ("model_max_length", "model_input_names", "padding_side", "truncation_side", "chat_template")
    options = {name: getattr(pretrained, name) for name in names} | pretrained.special_tokens_map
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **options)
