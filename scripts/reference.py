"""The settings reference, generated from the settings themselves."""

import json
from typing import Literal, get_args, get_origin

from ..shared.prepare.request import CHANGEABLE
from ..shared.settings.options import flatten
from ..shared.settings.schema import Settings

_INTRODUCTION = """# Settings

`ance settings` prints this page. Later sources win: the defaults, `--preset NAME`, `--config FILE.toml`, and each
`--set KEY=VALUE` in turn. A run records its settings, automatic choices included, in `config.toml`. Those marked † may
change when it is resumed; `train.steps` may only rise. `--set KEY=` unsets one that has no default. A setting that
could have no effect on the command, or beside the other settings, is refused.
"""

# A setting stands in the first group that names it or its section. The last group to name a section takes its rest.
_GROUPS = {
    "The ones that people change": "train.steps train.batch_size train.lr train.negatives train.max_tokens "
    "train.patience model.passage_tokens model.scoring mining.lag denoise.teacher data.columns seed",
    "Reading data": "data.",
    "The model": "model.",
    "Drawing negatives": "mining.source train.group train.mask_copies train.warm_start_steps train.draw "
    "train.previous_share train.neighbour_share train.repeat_damping",
    "Memory, speed and the machine": "train.precision train.token_budget train.activation_checkpointing "
    "mining.precision mining.shard_size mining.token_budget machine.",
    "Refreshing, and choosing the best model": "train.checkpoint_every train.blend mining.",
    "The loss and the update": "train.",
    "False negatives": "denoise.",
}


def settings_reference() -> str:
    left, page = flatten(Settings().model_dump()), _INTRODUCTION
    for title, members in _GROUPS.items():
        page += f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n"
        for member in members.split():
            for key in [key for key in left if key.startswith(member)] if member.endswith(".") else [member]:
                page += _row(key, left.pop(key))
    assert not left, "every setting has a group"
    return page


def _row(key: str, value: object) -> str:
    section, _, name = key.rpartition(".")
    field = type(getattr(Settings(), section) if section else Settings()).model_fields[name]
    kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if get_origin(kind) is Literal]
    meaning, choices = (
        " ".join((field.description or "").split()),
        [f"`{own}`" for kind in kinds for own in get_args(kind)],
    )
    if sum(choice not in meaning for choice in choices) > 1:
        meaning += f" One of {', '.join(choices)}."
    default = "" if value in (None, ()) else f"`{value if isinstance(value, str) else json.dumps(value)}`"
    return f"| `{key}`{' †' * key.startswith(CHANGEABLE)} | {default} | {meaning} |\n"
