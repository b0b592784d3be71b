"""The fingerprints of the data and the model that a run is made with."""

from pathlib import Path

from ..data import sources
from ..errors import UserError
from ..model.saved import hub
from ..run.directory import Run
from ..run.models import model_location
from ..settings.options import REVISIONS, options_of
from ..settings.schema import Settings


def revisions_of(settings: Settings) -> dict[str, str]:
    """For `config.toml`: the commit of each model that comes from the Hub."""
    names = options_of(settings)
    return {REVISIONS[key]: own for key in REVISIONS if names.get(key) and (own := hub.revision_of(names[key]))}


class Origins:
    def __init__(self, run: Run, settings: Settings, donor: Run | None) -> None:
        self._run, self._settings, self._donor = run, settings, donor
        self._known: dict[str, str] = {}

    def of(self, what: str) -> str:
        """The "data" or the "model". In a prepared run it must be the one on record."""
        if what not in self._known:
            self._known[what] = self._checked(what) if self._run.is_prepared else self._fingerprint(what)
        return self._known[what]

    def require_source_model(self) -> None:
        """For reading the model from where it came from, and not from the run's copy."""
        if self._run.is_prepared and self._fingerprint("model") != self.of("model"):
            raise UserError(f"{self._settings.model.name} is no longer the model that {self._run.root} started from.")

    def _checked(self, what: str) -> str:
        (stored, origin), name = self._run.read_config(), self._settings.model.name or ""
        # The run has its own copy of the model, so a folder that it came from may be gone, and a run may have moved on.
        is_as_stored = stored.model.name in (name, str(Path(name).resolve()))
        is_beyond_checking = what == "model" and is_as_stored and (not Path(name).exists() or Run(name).is_prepared)
        if not is_beyond_checking and self._fingerprint(what) != origin[what]:
            other = "other data" if what == "data" else "another model"
            raise UserError(f"{self._run.root} was made with {other}. Leave out --{what}, or start a new run.")
        return origin[what]

    def _fingerprint(self, what: str) -> str:
        if what == "model":
            return hub.fingerprint(model_location(self._settings.model.name or ""))
        return self._donor.read_config()[1]["data"] if self._donor else sources.fingerprint(self._settings.data)
