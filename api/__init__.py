"""The Python interface. Each name is imported when it is first used, so that `ance status` need not wait for torch."""

import importlib
from typing import TYPE_CHECKING, Any

from ..shared.errors import UserError

if TYPE_CHECKING:
    from .estimating import estimate as estimate
    from .evaluating import evaluate as evaluate
    from .exporting.export import export as export
    from .inspecting import inspect as inspect
    from .mining import mine as mine
    from .mining import negatives as negatives
    from .monitoring.report import report as report
    from .monitoring.status import status as status
    from .reviewing import review_sheet as review_sheet
    from .reviewing import submit_verdict as submit_verdict
    from .reviewing import submit_verdicts as submit_verdicts
    from .reviewing import suspects as suspects
    from .reviewing import verdict_sheet as verdict_sheet
    from .searching import Hit as Hit
    from .searching import Retriever as Retriever
    from .searching import encode as encode
    from .searching import load as load
    from .searching import search as search
    from .services import inferencer as inferencer
    from .services import prepare as prepare
    from .services import trainer as trainer
    from .supervisor.loop import run as run

_MODULES = {
    "estimating": ["estimate"],
    "evaluating": ["evaluate"],
    "exporting.export": ["export"],
    "inspecting": ["inspect"],
    "mining": ["mine", "negatives"],
    "monitoring.report": ["report"],
    "monitoring.status": ["status"],
    "reviewing": ["review_sheet", "submit_verdict", "submit_verdicts", "suspects", "verdict_sheet"],
    "searching": ["Hit", "Retriever", "encode", "load", "search"],
    "services": ["inferencer", "prepare", "trainer"],
    "supervisor.loop": ["run"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [UserError.__name__, *(name for names in _MODULES.values() for name in names)]
