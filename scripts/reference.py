"""The settings reference, generated from the settings themselves."""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from ..shared.prepare.request import CHANGEABLE
from ..shared.settings.schema import Section, Settings

_INTRODUCTION = """# Settings

`ance settings` prints this page. Later sources win: the defaults, `--preset NAME`, `--config FILE.toml`, and
`--set KEY=VALUE`. A run records its settings, automatic choices included, in `config.toml`. Those marked † may change
when it is resumed; `train.steps` may only rise. `--set KEY=` unsets one that has no default.

| Setting | Default | Meaning |
|---|---|---|
"""


def settings_reference() -> str:
    return _INTRODUCTION + "".join(_rows(Settings(), ""))


def _rows(section: Section, prefix: str) -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value, key = getattr(section, name), prefix + name
        if isinstance(value, Section):
            yield from _rows(value, f"{key}.")
            continue
        kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if get_origin(kind) is Literal]
        meaning = " ".join((field.description or "").split())
        if choices := [choice for kind in kinds for choice in get_args(kind) if f"`{choice}`" not in meaning]:
            meaning += f" One of {', '.join(f'`{choice}`' for kind in kinds for choice in get_args(kind))}." * (
                len(choices) > 1
            )
        default = "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"
        yield f"| `{key}`{' †' * key.startswith(CHANGEABLE)} | {default} | {meaning} |\n"
