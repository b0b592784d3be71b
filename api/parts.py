"""The parts of `data/`: the texts, the starting model, the token ids and BM25's negatives, each published once."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..shared import defaults
from ..shared.answers import search_depth, without_answers
from ..shared.data import sources
from ..shared.data.evidence import write_evidence
from ..shared.data.ragged import RaggedWriter
from ..shared.data.store import Dataset
from ..shared.encoder import hub
from ..shared.errors import Damaged, UserError
from ..shared.options import EVIDENCE_FILES
from ..shared.run.directory import Run
from ..shared.run.publish import Published, checksum_of, digest_of, publish, sweep
from ..shared.run.service import Service
from ..shared.settings import Settings
from .inputs import model_location, open_encoder

if TYPE_CHECKING:
    from ..shared.encoder.model import Encoder


class Parts:
    """Each part is made when it is first asked for, unless it stands there already."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._run, self.settings = service, service.run, settings
        self._origins: dict[str, str] = {}
        self._parts: dict[str, Published] = {}
        self._donor = Run(settings.data.path) if settings.data.path and Run(settings.data.path).is_prepared else None
        sweep(self._run.data)

    def origin(self, what: str) -> str:
        """The fingerprint of the "data" or the "model". In a prepared run it must be the one on record."""
        if what not in self._origins:
            self._origins[what] = self._checked_origin(what) if self._run.is_prepared else self._fingerprint(what)
        return self._origins[what]

    def _checked_origin(self, what: str) -> str:
        (stored, origin), name = self._run.read_config(), self.settings.model.name or ""
        # The run has its own copy of the model, so a folder that it came from may be gone, and a run may have moved on.
        is_as_stored = stored.model.name in (name, str(Path(name).resolve()))
        is_beyond_checking = what == "model" and is_as_stored and (not Path(name).exists() or Run(name).is_prepared)
        if not is_beyond_checking and self._fingerprint(what) != origin[what]:
            other = "other data" if what == "data" else "another model"
            raise UserError(f"{self._run.root} was made with {other}. Leave out --{what}, or start a new run.")
        return origin[what]

    def _fingerprint(self, what: str) -> str:
        if what == "model":
            return hub.fingerprint(model_location(self.settings.model.name or ""))
        return self._donor.read_config()[1]["data"] if self._donor else sources.fingerprint(self.settings.data)

    def texts(self) -> Published:
        return self._part("texts", lambda: [self.origin("data"), self.settings.data.min_grade], self._write_texts)

    def model(self) -> Published:
        settings = self.settings.model.model_dump() | {"seed": self.settings.seed}
        return self._part("model", lambda: [self.origin("model"), settings], self._write_model)

    def tokens(self) -> Published:
        return self._part("tokens", lambda: [self.texts().digest, self.model().meta["tokenizer"]], self._write_tokens)

    def bm25(self) -> Published:
        return self._part(
            "bm25", lambda: [self.texts().digest, self.settings.mining.depth, self.settings.data.bm25], self._write_bm25
        )

    def evidence(self) -> Published:
        denoise = self.settings.denoise
        paths = {name: Path(path) for name in EVIDENCE_FILES if (path := getattr(denoise, name))}

        def inputs() -> Any:
            if missing := [path for path in paths.values() if not path.is_file()]:
                raise UserError(f"{missing[0]} does not exist. Check the path.")
            return [self.texts().digest, {name: checksum_of(path) for name, path in paths.items()}]

        return self._part(
            "evidence",
            inputs,
            lambda folder: write_evidence(folder, self.dataset.corpus, self.dataset.split("train"), denoise),
        )

    def _part(self, name: Any, inputs: Callable[[], Any], write: Callable[[Path], dict[str, Any]]) -> Published:
        if name not in self._parts:
            self._parts[name] = self._find(self._run, name, inputs) or self._make(name, inputs, write)
        return self._parts[name]

    def _find(self, run: Run, name: Any, inputs: Callable[[], Any]) -> Published | None:
        """Another run's part, or one left by an interrupted start, serves only if it was made from the same inputs."""
        with contextlib.suppress(Damaged, FileNotFoundError):
            found = Published.open(run.part(name))
            if (run is self._run and run.is_prepared) or found.meta["inputs"] == digest_of(inputs()):
                return found.verify()
        return None

    def _make(self, name: Any, inputs: Callable[[], Any], write: Callable[[Path], dict[str, Any]]) -> Published:
        path, meta = self._run.part(name), {"inputs": digest_of(inputs())}
        donated = self._donor and self._find(self._donor, name, inputs)
        with publish(path, meta) as folder:
            if donated:
                donated.copy_to(folder, link=True)
            meta.update(donated.meta if donated else write(folder))
        return Published.open(path)

    @cached_property
    def _encoder(self) -> "Encoder":
        import torch

        torch.manual_seed(self.settings.seed)  # for the weights that the files lack: an unused pooler, a new head
        with self._service.heartbeat.waiting("the model to download"):
            return open_encoder(self.settings.model, defaults.MAX_AUTOMATIC_TOKENS, torch.device("cpu"))

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.load(self._run.part("texts"))

    def _write_model(self, folder: Path) -> dict[str, Any]:
        from ..shared.encoder.saved import save_files, weight_files

        encoder = self._encoder
        save_files(folder, encoder.files | weight_files(encoder))
        return encoder.facts() | {"tokenizer": encoder.tokenizer.fingerprint}

    def _write_texts(self, folder: Path) -> dict[str, Any]:
        if self._donor:
            raise UserError(f"{self._donor.root} has damaged texts or other data settings. Give --data their source.")
        with self._service.heartbeat.waiting("the data to be read"):
            return sources.build_store(folder, self.settings.data)

    def _write_tokens(self, folder: Path) -> dict[str, Any]:
        tokenizer, dataset, cut = self._encoder.tokenizer, self.dataset, {"passages": 0, "queries": 0}
        texts = {"passages": dataset.corpus.texts} | {name: dataset.split(name).texts for name in ("train", "dev")}
        for name, strings in texts.items():
            with contextlib.closing(RaggedWriter(folder, name, tokenizer.dtype)) as writer:
                for tokens, num_cut in tokenizer.batches(strings, "passage" if name == "passages" else "query"):
                    writer.append(tokens)
                    cut[name if name == "passages" else "queries"] += num_cut
                    self._service.heartbeat.advance()
        return {"cut": cut}

    def _write_bm25(self, folder: Path) -> dict[str, Any]:
        from ..shared.bm25 import search_bm25
        from ..shared.metrics import DEPTH, score_ranking

        corpus, train, dev = self.dataset.corpus, self.dataset.split("train"), self.dataset.split("dev")
        depth, data = min(self.settings.mining.depth, len(corpus)), self.settings.data
        requests = [("train", search_depth(train, depth), True), ("dev", DEPTH, False)]
        with self._service.heartbeat.waiting("BM25"):
            negatives, ranking = search_bm25(self.dataset, data.bm25, requests, self._run.data)
        without_answers(negatives, train, np.arange(len(train)), corpus, depth).save(folder)
        metrics = score_ranking(ranking, dev, corpus, data.min_grade).metrics
        return {"generation": 0, "source_step": None, "metrics": metrics}
