"""The Python interface. Each name is imported when it is first used, so that `ance status` need not wait for torch."""

import importlib
from typing import TYPE_CHECKING, Any

from ..shared.errors import UserError

if TYPE_CHECKING:
    from .estimating import estimate as estimate
    from .evaluation import evaluate as evaluate
    from .exporting import export as export
    from .listing import negatives as negatives
    from .mining import mine as mine
    from .preparing import prepare as prepare
    from .reporting import report as report
    from .retriever import Hit as Hit
    from .retriever import Retriever as Retriever
    from .retriever import encode as encode
    from .retriever import load as load
    from .retriever import search as search
    from .reviewing import review_sheet as review_sheet
    from .reviewing import submit_verdict as submit_verdict
    from .reviewing import submit_verdicts as submit_verdicts
    from .reviewing import verdict_sheet as verdict_sheet
    from .run_status import status as status
    from .services import inferencer as inferencer
    from .services import trainer as trainer
    from .supervisor import run as run
    from .suspicion import suspects as suspects

_MODULES = {
    "estimating": ["estimate"],
    "evaluation": ["evaluate"],
    "exporting": ["export"],
    "listing": ["negatives"],
    "mining": ["mine"],
    "preparing": ["prepare"],
    "retriever": ["Hit", "Retriever", "encode", "load", "search"],
    "reporting": ["report"],
    "reviewing": ["review_sheet", "submit_verdict", "submit_verdicts", "verdict_sheet"],
    "run_status": ["status"],
    "services": ["inferencer", "trainer"],
    "supervisor": ["run"],
    "suspicion": ["suspects"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [UserError.__name__, *(name for names in _MODULES.values() for name in names)]
