"""Every setting that is given either takes effect or is refused."""

from typing import Any

from ..errors import UserError
from .options import Options, flatten, options_of
from .schema import DataSettings, Settings

READING = tuple(f"data.{name}" for name in DataSettings.model_fields if name != "bm25")

_TEACHERS = ("denoise.teacher", "denoise.cross_encoder", "denoise.scores")
_EVIDENCE = (*_TEACHERS, "denoise.clip", "denoise.image_model", "denoise.shared_words")
_EVIDENCE += ("denoise.clicks", "denoise.cooccurrences", "denoise.categories")

# A setting does nothing unless one of these others is set, or has the value after the "=".
_NEEDS = {
    "train.mw_weight": ("train.loss=infonce+mw",),
    "train.draw": ("mining.source=ance", "mining.source=bm25"),
    "train.repeat_damping": ("mining.source=ance", "mining.source=bm25"),
    "train.previous_share": ("mining.source=ance",),
    "train.neighbour_share": ("mining.source=ance",),
    "mining.queries": ("mining.source=ance",),
    "mining.partial": ("mining.source=ance",),
    "denoise.max_share": ("train.loss=infonce", "train.loss=infonce+mw"),
    "denoise.pair_budget": _TEACHERS[:2],
    "denoise.slope": (*_TEACHERS, "denoise.clip", "denoise.image_model"),
    "denoise.centre": (*_TEACHERS, "denoise.clip"),
    "denoise.relative_centre": (*_TEACHERS, "denoise.clip"),
    "denoise.drop_above": _TEACHERS,
    "denoise.promote_above": _TEACHERS,
    "denoise.floor": _EVIDENCE,
    "denoise.calibrate": _EVIDENCE,
}


def refuse_unused(given: Options | None, command: str, *used: str) -> None:
    """For a command that reads only the settings that start with one of `used`."""
    for key, value in flatten(given or {}).items():
        if value is not None and not key.startswith(used):
            raise UserError(f"{key} has no effect on {command}. Leave it out.")


def refuse_idle(settings: Settings) -> None:
    """For a new run: settings that others have left without effect."""
    values, usual = options_of(settings), options_of(Settings())
    changed = [key for key, value in values.items() if value != usual.get(key)]
    if settings.train.is_grouped and (settings.train.loss == "pairwise" or settings.mining.source == "random"):
        raise UserError("Groups need lists of negatives, and a loss over the whole batch. Leave out train.group.")
    for key in changed:
        if key in _NEEDS and not any(_holds(need, values) for need in _NEEDS[key]):
            raise UserError(f"{key} has no effect without {' or '.join(_NEEDS[key])}. Add that, or leave it out.")
        if key.startswith("denoise.") and key != "denoise.max_share" and settings.mining.source != "ance":
            raise UserError(
                "Negatives are weighed as they are mined. Set mining.source=ance, or leave out the denoise settings."
            )


def _holds(need: str, values: dict[str, Any]) -> bool:
    key, _, value = need.partition("=")
    return values.get(key) == value if value else bool(values.get(key))
