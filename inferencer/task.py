"""One piece of the inferencer's work, and what comes of it."""

from dataclasses import dataclass
from typing import Any

from ..shared.generation import Generation
from ..shared.run.publish import Published
from ..shared.settings import Settings
from .backend import Backend


@dataclass(frozen=True)
class Task:
    settings: Settings
    model: Published  # the folder to load
    step: int
    digest: str  # of the checkpoint that the model is, or was copied from
    generation: int | None = None  # the number of the generation to mine, if any
    previous: Published | None = None  # the generation before it
    is_plain: bool = False  # step 0's score and the final ones are not approximate
    is_final: bool = False


@dataclass(frozen=True)
class Result:
    metrics: dict[str, float]
    is_approximate: bool
    backend: Backend
    generation: Generation | None
    details: dict[str, Any]  # for the report and for export
    num_encoded: int
