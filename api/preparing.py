"""Making a new run, or squaring an existing one with what the user now asks."""

import importlib.util
import logging
from pathlib import Path
from typing import Unpack

from ..shared import defaults, lucene
from ..shared.encoder import hub
from ..shared.errors import UserError
from ..shared.options import EVIDENCE_MODELS, LOCATIONS, Options, gather_options, options_of
from ..shared.run.directory import Run
from ..shared.run.publish import sweep
from ..shared.run.service import Service
from ..shared.schedule import Schedule
from ..shared.settings import Settings
from .inputs import describe_data
from .parts import Parts
from .request import Request, settings_for

logger = logging.getLogger(__name__)


def prepare(run: str | Path, **request: Unpack[Request]) -> None:
    """Check the data, tokenise it and mine generation 0. On a prepared run, make again whatever part is damaged."""
    directory, options = Run(run), gather_options(**request)
    settings_for(directory, options)
    with Service(directory, "trainer").running() as service:
        if directory.is_prepared:
            _make(Parts(service, settings_for(directory, options)))
        ensure_prepared(service, options)
    if service.stop_requested:
        raise KeyboardInterrupt


def ensure_prepared(service: Service, options: Options) -> None:
    """`config.toml` is written last, and marks the run as prepared. The caller holds the trainer's lock."""
    run, settings = service.run, settings_for(service.run, options)
    sweep(run.root)
    if run.is_prepared:
        stored, origin = run.read_config()
        for what in ("data", "model"):
            if any(key in LOCATIONS and key.startswith(what) for key in options):
                Parts(service, settings).origin(what)
        if settings != stored:
            run.write_config(settings, origin)
        return
    service.heartbeat.advance(activity="preparing")
    parts = Parts(service, settings)
    resolved = _make(parts)
    run.write_config(resolved, {what: parts.origin(what) for what in ("data", "model")})
    automatic = {
        key: value
        for key, value in options_of(resolved).items()
        if key not in options_of(settings) and value != "" and value is not False
    }
    logger.info("Chose %s.", ", ".join(f"{key}={value}" for key, value in automatic.items()))


def _make(parts: Parts) -> Settings:
    """Returns the settings with nothing left automatic. Whatever can be refused is, before the long steps."""
    if parts.settings.data.bm25 == "pyserini":
        lucene.check_installation()
    texts, model = parts.texts(), parts.model()
    logger.info(describe_data(texts.meta))
    settings = defaults.resolve(parts.settings, parts.dataset, model.meta)
    Schedule.of(settings).check()
    if settings.mining.source != "ance" and settings.mining.lag is not None and settings.train.patience:
        raise UserError(
            "A baseline never waits for scores, so it cannot stop early reproducibly. Leave out mining.lag."
        )
    if settings.mining.source != "ance" and settings.denoise.model_dump(exclude_defaults=True).keys() - {"max_share"}:
        raise UserError(
            "Negatives are weighed as they are mined. Set mining.source=ance, or leave out the denoise settings."
        )
    for what, count in parts.evidence().meta["notes"].items():
        logger.info("  %s: %s", what, f"{count:,}")
    for name in filter(None, (getattr(settings.denoise, key) for key in EVIDENCE_MODELS)):
        hub.locate(name)
    if (settings.denoise.clip or settings.denoise.image_model) and not importlib.util.find_spec("PIL"):
        raise UserError("Evidence from pictures needs the extra [images]. Install it.")
    if cut := ", ".join(f"{count:,} {what}" for what, count in parts.tokens().meta["cut"].items() if count):
        logger.info("Cut to length: %s.", cut)
    metric = settings.mining.metric
    logger.info("BM25 has a dev %s of %.3f.", metric, parts.bm25().meta["metrics"][metric])
    return settings
