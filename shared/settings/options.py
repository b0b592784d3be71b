"""From what the user asked for (a preset, a file, flags) to checked settings.

Options are a flat mapping of dotted keys, holding only what the user said. That is how a resumed run can tell a changed
setting from one that was left out.
"""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from pydantic import ValidationError

from ..errors import UserError
from ..storage.frames import Data, as_location
from .schema import Section, Settings

Options = Mapping[str, Any]

PRESETS = Path(__file__).parent / "presets"
LOCATIONS = ("model.name", "data.path", "data.corpus", "data.queries", "data.qrels", "data.dev", "data.test")
EVIDENCE_MODELS = ("teacher", "cross_encoder", "clip", "image_model")
EVIDENCE_FILES = ("scores", "clicks", "cooccurrences", "categories", "verdicts")
DENOISE_LOCATIONS = tuple(f"denoise.{name}" for name in (*EVIDENCE_MODELS, *EVIDENCE_FILES))
# Each setting that may name a Hub model, and the key under which `config.toml` records its commit.
REVISIONS = {"model.name": "model_revision"} | {f"denoise.{name}": f"{name}_revision" for name in EVIDENCE_MODELS}


class Request(TypedDict, total=False):
    data: Data
    corpus: Data
    queries: Data
    qrels: Data
    model: str | Path | None
    preset: str | None
    config: str | Path | None
    settings: Options | None


def gather_options(
    *,
    data: Data = None,
    corpus: Data = None,
    queries: Data = None,
    qrels: Data = None,
    model: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Options | None = None,
) -> dict[str, Any]:
    """Merge the sources of settings, later ones winning: preset, file, single settings, data and model."""
    options: dict[str, Any] = {}
    if preset is not None:
        known = sorted(path.stem for path in PRESETS.glob("*.toml"))
        if preset not in known:
            raise UserError(f"There is no preset {preset!r}. Choose from: {', '.join(known)}.")
        options |= read_toml(PRESETS / f"{preset}.toml")
    if config is not None:
        options |= {key: value for key, value in read_toml(Path(config)).items() if not key.startswith("run.")}
    given = flatten(settings or {})
    locations = (model, *map(as_location, (data, corpus, queries, qrels)))
    named = {key: value for key, value in zip(LOCATIONS, locations, strict=False) if value}
    given |= {key: as_location(given[key]) for key in given.keys() & set(LOCATIONS[1:])}
    for key in named.keys() & given.keys():
        if given[key] and str(given[key]) != str(named[key]):
            raise UserError(f"{key} is given twice, as {named[key]} and as {given[key]}. Leave one out.")
    options |= given | named
    options = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    checked = flatten(settings_from(options).model_dump())
    return {key: _absolute(key, checked[key]) for key in options}


def settings_from(options: Options) -> Settings:
    known = flatten(Settings().model_dump())
    tree: dict[str, Any] = {}
    for key, value in options.items():
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            cure = f"Did you mean {close[0]}?" if close else "`ance settings` lists them all."
            raise UserError(f"There is no setting {key!r}. {cure}")
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UserError(
            f"{key} cannot be {first['input']!r:.200}. {first['msg'].removeprefix('Value error, ')}."
        ) from None


def options_of(settings: Section) -> dict[str, Any]:
    return flatten(settings.model_dump(exclude_none=True))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return flatten(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}. Correct it, and save it as TOML in UTF-8.") from None


def flatten(tree: Options, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _absolute(key: str, value: Any) -> Any:
    """Paths are stored whole, because a service may be restarted from another folder."""
    if key in LOCATIONS + DENOISE_LOCATIONS and value and Path(value).expanduser().exists():
        return str(Path(value).expanduser().resolve())
    return value


def locations_of(settings: Settings) -> list[str]:
    return [value for key, value in options_of(settings).items() if key in LOCATIONS]
