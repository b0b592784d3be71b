"""Making a new run, or squaring an existing one with what the user now asks. The caller holds the trainer's lock."""

import contextlib
import importlib.util
import logging

from ..data.bm25 import lucene
from ..data.notes import describe_data
from ..errors import UserError
from ..model.saved import hub
from ..run.models import as_recorded
from ..run.schedule import Schedule
from ..service.lifecycle import Service
from ..settings import automatic
from ..settings.options import EVIDENCE_MODELS, LOCATIONS, Options, options_of
from ..settings.schema import Settings
from ..storage.publish import sweep
from .origins import revisions_of
from .parts import Parts
from .request import settings_for

_MANY_POSITIVES = 10

logger = logging.getLogger(__name__)


def ensure_prepared(service: Service, options: Options, repair: bool = False) -> None:
    """With `repair`, whatever part of a prepared run is damaged is made again."""
    run, settings = service.run, settings_for(service.run, options)
    sweep(run.root)
    parts = Parts(service, settings)
    if not run.is_prepared:
        return _start(service, parts)
    stored, origin = run.read_config()
    for what in ("data", "model"):
        if any(key in LOCATIONS and key.startswith(what) for key in options):
            parts.origins.of(what)
    if repair:
        _make(parts)
    with contextlib.suppress(UserError):  # format 1 did not keep it, and its source may be gone
        parts.original()
    if settings != stored:
        run.write_config(settings, origin)


def _start(service: Service, parts: Parts) -> None:
    """`config.toml` is written last, and marks the run as prepared."""
    service.heartbeat.advance(activity="preparing")
    given = options_of(parts.settings)
    try:
        resolved = _make(parts)
        parts.original()
        origin = {what: parts.origins.of(what) for what in ("data", "model")}
        service.run.write_config(resolved, origin | revisions_of(resolved))
    except Exception:
        service.run.remove_parts()
        raise
    chosen = {key: value for key, value in options_of(resolved).items() if key not in given}
    shown = (f"{key}={value}" for key, value in chosen.items() if value != "" and value is not False)
    logger.info("Chose %s.", ", ".join(shown))


def _make(parts: Parts) -> Settings:
    """Returns the settings with nothing left automatic. Whatever can be refused is, before the long steps."""
    settings = parts.settings
    if settings.data.bm25 == "pyserini":
        lucene.check_installation()
    logger.info(describe_data(parts.texts().meta))
    sizes, facts = parts.dataset.sizes, parts.model().meta
    if not parts.run.is_prepared:
        settings = automatic.resolve(settings, sizes, facts)
        Schedule.of(settings).check()
        if "mw" in settings.train.loss and sizes.pairs > _MANY_POSITIVES * sizes.queries:
            logger.warning("With so many positives a query, the Mann-Whitney loss has harmed both ranking and AUC.")
    for what, count in parts.evidence().meta["notes"].items():
        logger.info("  %s: %s", what, f"{count:,}")
    teachers = as_recorded(parts.run, settings).denoise
    with parts.downloading():
        for name in filter(None, (getattr(teachers, key) for key in EVIDENCE_MODELS)):
            hub.locate(name)
    if (settings.denoise.clip or settings.denoise.image_model) and not importlib.util.find_spec("PIL"):
        raise UserError("Evidence from pictures needs the extra [images]. Install it.")
    counts = parts.tokens(settings.train.max_tokens).meta["cut"]
    if cut := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count):
        logger.info("Cut to length: %s.", cut)
    metric = settings.mining.metric
    logger.info("BM25 has a dev %s of %.3f.", metric, parts.bm25(settings).meta["metrics"][metric])
    return settings
