"""Making a run: the texts, the starting model, the token ids and BM25's negatives, each published once."""

import contextlib
import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from ..shared import defaults
from ..shared.data import sources
from ..shared.data.ragged import RaggedWriter
from ..shared.data.store import Dataset
from ..shared.encoder import hub
from ..shared.errors import Damaged, UserError
from ..shared.options import Options, gather_options, options_of, settings_from
from ..shared.run.directory import Run
from ..shared.run.publish import Published, digest_of, publish, sweep
from ..shared.run.service import Service
from ..shared.schedule import Schedule
from ..shared.settings import Settings
from .request import Request, settings_for

if TYPE_CHECKING:
    from ..shared.encoder.model import Encoder

logger = logging.getLogger(__name__)


def prepare(run: str | Path, **request: Unpack[Request]) -> None:
    """Check the data, tokenise it and mine generation 0. On a prepared run, make again whatever part is damaged."""
    directory, options = Run(run), gather_options(**request)
    settings_for(directory, options)
    with Service(directory, "trainer").running() as service:
        if directory.is_prepared:
            _Preparation(service, settings_for(directory, options), repairing=True).make_parts()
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
            if any(key.startswith(f"{what}.") for key in options):
                _check_origin(run, what, settings, origin)
        if settings != stored:
            run.write_config(settings, origin)
        return
    service.heartbeat.advance(activity="preparing")
    preparation = _Preparation(service, settings, repairing=False)
    resolved = preparation.make_parts()
    run.write_config(resolved, {what: preparation.origin(what) for what in ("data", "model")})
    automatic = {
        key: value for key, value in options_of(resolved).items() if key not in options_of(settings) and value != ""
    }
    logger.info("Chose %s.", ", ".join(f"{key}={value}" for key, value in automatic.items()))


def describe_data(meta: dict[str, Any]) -> str:
    sizes = ", ".join(f"{count:,} {what}" for what, count in meta["sizes"].items())
    return f"Read {sizes}." + "".join(f"\n  {what}: {count:,}" for what, count in meta["notes"].items())


def _fingerprint(what: str, settings: Settings) -> str:
    return sources.fingerprint(settings.data) if what == "data" else hub.fingerprint(settings.model.name or "")


def _check_origin(run: Run, what: str, settings: Settings, origin: dict[str, Any]) -> None:
    name = settings.model.name or ""
    # The run keeps its own copy, so the folder that it started from, another run's checkpoint perhaps, may be gone.
    is_gone = (
        what == "model" and not Path(name).exists() and Path(name).absolute() == Path(run.settings().model.name or "")
    )
    if not is_gone and _fingerprint(what, settings) != origin[what]:
        other = "other data" if what == "data" else "another model"
        raise UserError(f"{run.root} was made with {other}. Leave out --{what} to resume it, or start a new run.")


class _Preparation:
    def __init__(self, service: Service, settings: Settings, repairing: bool) -> None:
        self._service, self._run, self._settings, self._repairing = service, service.run, settings, repairing
        self._origin: dict[str, str] = {}

    def origin(self, what: str) -> str:
        if what not in self._origin:
            if self._repairing:
                _check_origin(self._run, what, self._settings, self._run.read_config()[1])
            self._origin[what] = _fingerprint(what, self._settings)
        return self._origin[what]

    def make_parts(self) -> Settings:
        """Returns the settings with nothing left automatic. Whatever can be refused is, before the long steps."""
        settings = self._settings
        sweep(self._run.data)
        if not self._repairing:
            self.origin("data")
        model = self._part(
            "model", lambda: [self.origin("model"), settings.model.model_dump(), settings.seed], self._write_model
        )
        texts = self._part("texts", lambda: [self.origin("data"), settings.data.model_dump()], self._write_texts)
        logger.info(describe_data(texts.meta))
        settings = settings_from(options_of(settings) | model.meta["settings"])
        settings = defaults.resolve(settings, texts.meta["sizes"]["train queries"], *model.meta["shape"])
        Schedule.of(settings).check()
        tokens = self._part("tokens", lambda: [texts.digest, model.digest], self._write_tokens)
        if cut := ", ".join(f"{count:,} {what}" for what, count in tokens.meta["cut"].items() if count):
            logger.info("Cut to length: %s.", cut)
        bm25 = self._part("bm25", lambda: [texts.digest, settings.mining.depth], self._write_bm25)
        logger.info("BM25 has a dev %s of %.3f.", settings.mining.metric, bm25.meta["metrics"][settings.mining.metric])
        return settings

    def _part(self, name: Any, inputs: Callable[[], Any], write: Callable[[Path], dict[str, Any]]) -> Published:
        """A part left by an interrupted start is kept if it was made from the same inputs."""
        path = self._run.part(name)
        with contextlib.suppress(Damaged, FileNotFoundError):
            found = Published.open(path).verify()
            if self._repairing or found.meta["inputs"] == digest_of(inputs()):
                return found
        meta = {"inputs": digest_of(inputs())}
        with publish(path, meta) as folder:
            meta.update(write(folder))
        return Published.open(path)

    @cached_property
    def _encoder(self) -> "Encoder":
        import torch

        from ..shared.encoder.saved import load_encoder

        torch.manual_seed(self._settings.seed)  # for the weights that the files lack: an unused pooler, a new head
        with self._service.heartbeat.waiting("the model to download"):
            return load_encoder(self._settings.model, torch.device("cpu"), defaults.MAX_AUTOMATIC_TOKENS)

    @cached_property
    def _dataset(self) -> Dataset:
        return Dataset.load(self._run.part("texts"))

    def _write_model(self, folder: Path) -> dict[str, Any]:
        from ..shared.encoder.saved import save_files, weight_files

        encoder = self._encoder
        save_files(folder, encoder.files | weight_files(encoder))
        names = ("similarity", "query_tokens", "passage_tokens", "query_prompt", "passage_prompt")
        chosen = {f"model.{name}": getattr(encoder.recipe, name) for name in names}
        if len(encoder.recipe.pooling) == 1:
            chosen["model.pooling"] = encoder.recipe.pooling[0]
        config = encoder.backbone.config
        return {"settings": chosen, "shape": [config.hidden_size, config.num_hidden_layers]}

    def _write_texts(self, folder: Path) -> dict[str, Any]:
        with self._service.heartbeat.waiting("the data to be read"):
            return sources.build_store(folder, self._settings.data, for_training=True)

    def _write_tokens(self, folder: Path) -> dict[str, Any]:
        tokenizer, dataset, cut = self._encoder.tokenizer, self._dataset, {"passages": 0, "queries": 0}
        texts = {"passages": dataset.corpus.texts} | {name: dataset.split(name).texts for name in ("train", "dev")}
        for name, strings in texts.items():
            with contextlib.closing(RaggedWriter(folder, name, tokenizer.dtype)) as writer:
                for tokens, num_cut in tokenizer.batches(strings, "passage" if name == "passages" else "query"):
                    writer.append(tokens)
                    cut[name if name == "passages" else "queries"] += num_cut
                    self._service.heartbeat.advance()
        return {"cut": cut}

    def _write_bm25(self, folder: Path) -> dict[str, Any]:
        from ..shared.bm25 import BM25
        from ..shared.metrics import DEPTH, score_ranking

        corpus, dev, settings = self._dataset.corpus, self._dataset.split("dev"), self._settings
        bm25 = BM25(corpus, self._service.heartbeat.advance)
        bm25.search(self._dataset.split("train"), min(settings.mining.depth, len(corpus)), negatives_only=True).save(
            folder
        )
        metrics = score_ranking(bm25.search(dev, DEPTH, negatives_only=False), dev, corpus, settings.data.min_grade)
        return {"generation": 0, "source_step": None, "metrics": metrics}
