"""All that turns a transformer into a retriever, and how the settings change it."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError
from ..settings import ModelSettings

Role = Literal["query", "passage"]

# E5 was trained with prefixes that its files do not mention.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?/?$")


@dataclass(frozen=True)
class Module:
    kind: str
    config: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None  # where its weights are; None for a module that starts untrained


@dataclass(frozen=True)
class Late:
    """ColBERT's conventions, under PyLate's names. A model that starts as a plain encoder uses none of them."""

    query_prefix: str = ""  # a marker token after the first
    document_prefix: str = ""
    do_query_expansion: bool = False  # fill queries to their length with mask tokens
    attend_to_expansion_tokens: bool = False
    skiplist_words: tuple[str, ...] = ()  # tokens of a passage that get no vector


IDENTITY = "torch.nn.modules.linear.Identity"


@dataclass(frozen=True)
class Recipe:
    backbone: Path
    is_retriever: bool = True  # and not a plain encoder, which has yet to learn to search
    pooling: tuple[str, ...] = ()  # empty until the architecture has been seen
    pools_prompt: bool = True
    head: tuple[Module, ...] = ()
    similarity: str = "cosine"
    query_prompt: str = ""
    passage_prompt: str = ""
    query_tokens: int | None = None
    passage_tokens: int | None = None
    lower_case: bool = False
    scoring: str = "single"
    blocks: int = 4
    late: Late = Late()
    route: str = ""  # "document" or "query" for one of two towers
    query_tower: "Recipe | None" = None

    def place(self, index: int, kind: str) -> str:
        """The folder of a module within the saved model."""
        return f"{self.route}_{index}_{kind}" if self.route else f"{index}_{kind}" if index else ""

    def num_places(self, role: Role) -> int:
        """The most vectors that a text can have."""
        if self.scoring == "late":
            return self.max_tokens(role)
        return self.blocks if (self.scoring, role) == ("maxp", "passage") else 1

    def prompt(self, role: Role) -> str:
        return self.query_prompt if role == "query" else self.passage_prompt

    def max_tokens(self, role: Role) -> int:
        assert self.query_tokens and self.passage_tokens, "a loaded encoder knows its limits"
        return self.query_tokens if role == "query" else self.passage_tokens


def with_settings(recipe: Recipe, settings: ModelSettings) -> Recipe:
    if recipe.scoring == "late" and settings.scoring not in (None, "late"):
        raise UserError(f"{settings.name} is a late-interaction model. Leave out model.scoring.")
    if _E5.search(settings.name or "") and not recipe.query_prompt:
        recipe = replace(recipe, query_prompt="query: ", passage_prompt="passage: ")
    names = {
        "similarity",
        "query_prompt",
        "passage_prompt",
        "query_tokens",
        "passage_tokens",
        "lower_case",
        "scoring",
        "blocks",
    }
    recipe = replace(recipe, **settings.model_dump(include=names, exclude_none=True))
    if recipe.similarity not in ("cosine", "dot"):
        raise UserError(
            f"{settings.name} scores by {recipe.similarity} distance. Set model.similarity to cosine or dot."
        )
    if recipe.scoring == "late" and (settings.similarity == "dot" or settings.pooling):
        raise UserError("Late interaction compares tokens by cosine. Leave out model.similarity and model.pooling.")
    if recipe.query_tower and settings.towers == 1:
        raise UserError(f"{settings.name} has two towers. Leave out model.towers.")

    passage_tower = _with_head(recipe, recipe, settings)
    if not recipe.query_tower and settings.towers != 2:
        return passage_tower
    if recipe.scoring == "late":
        raise UserError("Late interaction has one tower. Leave out model.towers, or choose a model with one.")
    query_tower = _with_head(recipe.query_tower or recipe, recipe, settings)
    return replace(passage_tower, route="document", query_tower=replace(query_tower, route="query"))


def _with_head(tower: Recipe, whole: Recipe, settings: ModelSettings) -> Recipe:
    head = tower.head
    if whole.scoring == "late":
        linear = {"out_features": settings.projection or 128, "bias": False, "activation_function": IDENTITY}
        is_late = bool(head) and all(module.kind == "Dense" for module in head) and not tower.pooling
        return replace(tower, head=head if is_late else (Module("Dense", linear),), pooling=(), similarity="cosine")
    if settings.projection and not any(module.kind == "Dense" for module in head):
        linear = {"out_features": settings.projection, "activation_function": IDENTITY}
        head = (Module("Dense", linear), Module("LayerNorm", {"dimension": settings.projection}))
    if (not whole.is_retriever or head != tower.head) and whole.similarity == "cosine":
        head = (*head, Module("Normalize"))
    return replace(tower, head=head, pooling=(settings.pooling,) if settings.pooling else tower.pooling)
