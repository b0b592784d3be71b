"""What the user asks of a run, and how that squares with the run as it stands."""

from pathlib import Path

from ..errors import UserError
from ..run.directory import Run
from ..settings.options import DENOISE_LOCATIONS, LOCATIONS, Options, options_of, settings_from
from ..settings.schema import DataSettings, Settings
from ..settings.usage import refuse_idle

# These change how the work is done, or how much more there is of it, but not what has been learnt so far.
CHANGEABLE = (
    "train.steps",
    "train.patience",
    "train.precision",
    "train.token_budget",
    "train.activation_checkpointing",
    "mining.shard_size",
    "mining.token_budget",
    "machine.",
)


def settings_for(run: Run, options: Options) -> Settings:
    """A new run's settings, or an existing run's with the changes that it allows. Nothing is written."""
    return _for_resuming(run, options) if run.is_prepared else _for_starting(run, options)


def donor_of(settings: DataSettings) -> Run | None:
    """The run that is given as the data, if one is. Its texts are shared as they stand."""
    if not settings.path or not (donor := Run(settings.path)).is_prepared:
        return None
    for key in settings.model_dump(exclude_defaults=True, exclude={"path", "bm25", "min_grade"}):
        raise UserError(f"{donor.root} is a run, whose data cannot be changed by data.{key}. Give --data its source.")
    return donor


def with_donor_settings(options: Options) -> Options:
    """With the settings that a donor's texts were read by."""
    if not (donor := donor_of(settings_from(options).data)):
        return options
    own = donor.settings().data
    if options.get("data.min_grade", own.min_grade) != own.min_grade:
        raise UserError(f"{donor.root} was read with data.min_grade={own.min_grade}. Give --data its source.")
    return {"data.min_grade": own.min_grade, "data.bm25": own.bm25, **options}


def _for_starting(run: Run, options: Options) -> Settings:
    if any(run.checkpoints.glob("step-*")):
        raise UserError(f"{run.root} has checkpoints, but its config.toml or data/ is missing. Put it back.")
    settings = settings_from(with_donor_settings(options))
    if not settings.model.name or not (settings.data.path or settings.data.qrels):
        raise UserError(f"{run.root} is not a prepared run. Give --data and --model to start one.")
    refuse_idle(settings)
    return settings


def _for_resuming(run: Run, options: Options) -> Settings:
    stored = options_of(run.settings())
    # None asks for the automatic value, which is the stored one, unless the setting can change and go unset again.
    options = {
        key: value
        for key, value in options.items()
        if value is not None or (key.startswith(CHANGEABLE) and key != "train.steps")
    }
    for key, value in options.items():
        if value != stored.get(key) and not key.startswith(CHANGEABLE) and not _may_have_moved(key, stored):
            was = f"{key}={stored[key]}" if key in stored else f"{key} unset"
            raise UserError(f"{run.root} was made with {was}, not {value}. Leave that setting out, or start a new run.")
    if (options.get("train.steps") or stored["train.steps"]) < stored["train.steps"]:
        raise UserError(
            f"{run.root} has train.steps={stored['train.steps']}, which cannot be lowered. Start a new run instead."
        )
    if any(key.startswith("data.") for key in options):
        donor_of(settings_from({"data.path": stored.get("data.path"), **options}).data)
    return settings_from(stored | options)


def _may_have_moved(key: str, stored: Options) -> bool:
    """Data and models are checked by their contents. Evidence may move once it has gone from where it was."""
    if key in DENOISE_LOCATIONS and key in stored:
        return Path(stored[key]).is_absolute() and not Path(stored[key]).exists()
    return key in LOCATIONS
