"""All that turns a transformer into a retriever, and how the settings change it."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError
from ..settings.schema import ModelSettings

OWN_LIMIT = -1  # as a saved length: the tokenizer's, which is known only once it is loaded

Role = Literal["query", "passage"]

IDENTITY = "torch.nn.modules.linear.Identity"
AS_SETTINGS = (
    "scoring",
    "similarity",
    "lower_case",
    "query_tokens",
    "passage_tokens",
    "query_prompt",
    "passage_prompt",
)

# E5 was trained with prefixes that its files do not mention.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?/?(@.*)?$")


@dataclass(frozen=True)
class Module:
    kind: str
    config: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None  # where its weights are; None for a module that starts untrained


@dataclass(frozen=True)
class ColBERT:
    """Its conventions, under PyLate's names. A model that starts as a plain encoder uses none of them."""

    query_prefix: str = ""  # a marker token after the first
    document_prefix: str = ""
    do_query_expansion: bool = False  # fill queries with mask tokens
    attend_to_expansion_tokens: bool = False
    skiplist_words: tuple[str, ...] = ()  # tokens of a passage that get no vector


@dataclass(frozen=True)
class Chat:
    """Texts go through the tokenizer's chat template, with the prompt as a system message."""

    format: str  # "flat" or "structured"
    options: dict[str, Any]

    def messages(self, prompt: str, text: str) -> list[dict[str, Any]]:
        said = [("system", prompt), ("user", text)] if prompt else [("user", text)]
        return [
            {"role": role, "content": words if self.format == "flat" else [{"type": "text", "text": words}]}
            for role, words in said
        ]


@dataclass(frozen=True)
class Recipe:
    transformer: Path
    is_retriever: bool = True  # and not a plain encoder, which has yet to learn to search
    config_options: dict[str, Any] = field(default_factory=dict)  # for transformers' loaders
    tokenizer_options: dict[str, Any] = field(default_factory=dict)
    chat: Chat | None = None
    lower_case: bool = False
    query_prompt: str = ""
    passage_prompt: str = ""
    other_prompts: dict[str, str] = field(default_factory=dict)  # only carried over
    default_prompt: str | None = None  # likewise
    query_tokens: int | None = None
    passage_tokens: int | None = None
    pooling: tuple[str, ...] = ()  # empty until the architecture has been seen
    pools_prompt: bool = True
    head: tuple[Module, ...] = ()
    width: int | None = None  # only so many of a vector's first dimensions count
    similarity: str = "cosine"
    scoring: str = "single"
    blocks: int = 4
    colbert: ColBERT = ColBERT()
    expand_to: int | None = None  # the length that queries are filled to, if not their limit
    is_pylate: bool = True  # a late-interaction model's layout; else sentence-transformers' own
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

    def cut_at(self, most: int | None) -> "Recipe":
        query, passage = (min(own, most or own) for own in (self.max_tokens("query"), self.max_tokens("passage")))
        return replace(self, query_tokens=query, passage_tokens=passage)


def with_settings(saved: Recipe, settings: ModelSettings) -> Recipe:
    if _E5.search(settings.name or "") and not saved.query_prompt:
        saved = replace(saved, query_prompt="query: ", passage_prompt="passage: ")
    recipe = replace(saved, **settings.model_dump(include={*AS_SETTINGS, "blocks"}, exclude_none=True))
    _check(saved, recipe, settings)
    if recipe.scoring == "late":
        linear = {"out_features": settings.projection or 128, "bias": False, "activation_function": IDENTITY}
        new_head = {"head": (Module("Dense", linear),), "width": None, "pooling": (), "similarity": "cosine"}
        return recipe if saved.scoring == "late" else replace(recipe, **new_head)
    passage_tower = _with_head(recipe, recipe, settings)
    if not recipe.query_tower and settings.towers != 2:
        return passage_tower
    query_tower = _with_head(recipe.query_tower or recipe, recipe, settings)
    return replace(passage_tower, route="document", query_tower=replace(query_tower, route="query"))


def _check(saved: Recipe, recipe: Recipe, settings: ModelSettings) -> None:
    name, is_late = settings.name, recipe.scoring == "late"
    widths = [module.config["out_features"] for module in saved.head if module.kind == "Dense"]
    keeps_head = widths and is_late == (saved.scoring == "late")
    refusals = {
        f"{name} is a late-interaction model. Leave out model.scoring.": saved.scoring == "late" and not is_late,
        f"{name} scores by {recipe.similarity} distance. Set model.similarity to cosine or dot.": (
            recipe.similarity not in ("cosine", "dot")
        ),
        "Late interaction compares tokens by cosine. Leave out model.similarity and model.pooling.": (
            is_late and (settings.similarity == "dot" or settings.pooling)
        ),
        "Late interaction has one tower. Leave out model.towers, or choose a model with one.": (
            is_late and (recipe.query_tower or settings.towers == 2)
        ),
        f"{name} has two towers. Leave out model.towers.": recipe.query_tower and settings.towers == 1,
        "model.blocks applies only to MaxP. Set model.scoring=maxp, or leave it out.": (
            settings.blocks and recipe.scoring != "maxp"
        ),
        f"{name} has a head of its own, of another width. Leave out model.projection.": (
            (keeps_head or saved.scoring == "late") and settings.projection not in (None, *widths[-1:])
        ),
    }
    if refusal := next(filter(refusals.get, refusals), None):
        raise UserError(refusal)


def _with_head(tower: Recipe, whole: Recipe, settings: ModelSettings) -> Recipe:
    head = tower.head
    if settings.projection and not any(module.kind == "Dense" for module in head):
        linear = {"out_features": settings.projection, "activation_function": IDENTITY}
        head = (Module("Dense", linear), Module("LayerNorm", {"dimension": settings.projection}))
    width = whole.width if head == tower.head else None
    if (not whole.is_retriever or head != tower.head) and whole.similarity == "cosine":
        head = (*head, Module("Normalize"))
    return replace(tower, head=head, width=width, pooling=(settings.pooling,) if settings.pooling else tower.pooling)
