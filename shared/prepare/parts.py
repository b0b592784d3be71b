"""The parts of `data/`: texts, the starting model, token ids, BM25's negatives and evidence, each published once."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data import sources
from ..data.answers import search_depth, without_answers
from ..data.builder import Purpose
from ..data.evidence import write_evidence
from ..data.store import Dataset
from ..errors import Damaged, UserError
from ..model.saved import hub
from ..run.directory import Part, Run
from ..run.models import model_location, open_encoder
from ..service.lifecycle import Service
from ..settings.options import EVIDENCE_FILES
from ..settings.schema import ModelSettings, Settings
from ..storage.publish import Published, checksum_of, digest_of, publish, sweep
from ..storage.ragged import RaggedWriter

if TYPE_CHECKING:
    from ..model.encoder import Encoder


class Parts:
    """Each part is made when it is first asked for, unless it stands there already."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self.run, self.settings = service, service.run, settings
        self._origins: dict[str, str] = {}
        self._parts: dict[str, Published] = {}
        self._donor = Run(settings.data.path) if settings.data.path and Run(settings.data.path).is_prepared else None
        sweep(self.run.data)

    def origin(self, what: str) -> str:
        """The fingerprint of the "data" or the "model". In a prepared run it must be the one on record."""
        if what not in self._origins:
            self._origins[what] = self._checked_origin(what) if self.run.is_prepared else self._fingerprint(what)
        return self._origins[what]

    def _checked_origin(self, what: str) -> str:
        (stored, origin), name = self.run.read_config(), self.settings.model.name or ""
        # The run has its own copy of the model, so a folder that it came from may be gone, and a run may have moved on.
        is_as_stored = stored.model.name in (name, str(Path(name).resolve()))
        is_beyond_checking = what == "model" and is_as_stored and (not Path(name).exists() or Run(name).is_prepared)
        if not is_beyond_checking and self._fingerprint(what) != origin[what]:
            other = "other data" if what == "data" else "another model"
            raise UserError(f"{self.run.root} was made with {other}. Leave out --{what}, or start a new run.")
        return origin[what]

    def _fingerprint(self, what: str) -> str:
        if what == "model":
            return hub.fingerprint(model_location(self.settings.model.name or ""))
        return self._donor.read_config()[1]["data"] if self._donor else sources.fingerprint(self.settings.data)

    def texts(self) -> Published:
        data = self.settings.data
        reading = [
            data.min_grade,
            *filter(None, [data.model_dump(include={"columns", "label_cut", "encoding"}, exclude_defaults=True)]),
        ]
        return self._part("texts", lambda: [self.origin("data"), *reading], self._write_texts)

    def model(self) -> Published:
        settings = self.settings.model.model_dump() | {"seed": self.settings.seed}
        return self._part("model", lambda: [self.origin("model"), settings], self._write_model)

    def original(self) -> Published:
        """The starting model as its owner would run it. It has no files if the settings leave it as it is."""
        return self._part("original", lambda: [self.model().digest], self._write_original)

    def tokens(self, max_tokens: int | None) -> Published:
        def inputs() -> Any:
            return [self.texts().digest, self.model().meta["tokenizer"], max_tokens]

        return self._part("tokens", inputs, partial(self._write_tokens, max_tokens))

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

    def _part(self, name: Part, inputs: Callable[[], Any], write: Callable[[Path], dict[str, Any]]) -> Published:
        if name not in self._parts:
            self._parts[name] = self._find(self.run, name, inputs) or self._make(name, inputs, write)
        return self._parts[name]

    def _find(self, run: Run, name: Part, inputs: Callable[[], Any]) -> Published | None:
        """Another run's part, or one left by an interrupted start, serves only if it was made from the same inputs."""
        with contextlib.suppress(Damaged, FileNotFoundError):
            found = Published.open(run.part(name))
            if (run.is_prepared if run is self.run else name == "texts") or found.meta["inputs"] == digest_of(inputs()):
                return found.verify()
        return None

    def _make(self, name: Part, inputs: Callable[[], Any], write: Callable[[Path], dict[str, Any]]) -> Published:
        path, meta = self.run.part(name), {"inputs": digest_of(inputs())}
        donated = self._donor and self._find(self._donor, name, inputs)
        with publish(path, meta) as folder:
            if donated:
                donated.copy_to(folder, link=True)
            meta.update(donated.meta if donated else write(folder))
        return Published.open(path)

    def _open(self, settings: ModelSettings) -> "Encoder":
        import torch

        torch.manual_seed(self.settings.seed)  # for the weights that the files lack: an unused pooler, a new head
        with self._service.heartbeat.waiting("the model to download"):
            return open_encoder(settings, torch.device("cpu"))

    @cached_property
    def _encoder(self) -> "Encoder":
        """In a prepared run, the run's own copy where that is whole."""
        is_kept = self.run.is_prepared and self._find(self.run, "model", list)
        return self._open(ModelSettings(name=str(self.run.part("model"))) if is_kept else self.settings.model)

    @cached_property
    def dataset(self) -> Dataset:
        dataset = Dataset.load(self.run.part("texts"))
        if not self.run.is_prepared:
            dataset.check_for_training()
        return dataset

    def _write_model(self, folder: Path) -> dict[str, Any]:
        from ..model.facts import facts_of
        from ..model.saved.saving import config_files, save_files, weight_files

        encoder = self._encoder
        files = config_files(encoder)
        save_files(folder, files | weight_files(encoder))
        reading = {
            name: data.hex() for name, data in files.items() if "token" in name or "sentence" in name or "chat" in name
        }
        return facts_of(encoder) | {"tokenizer": digest_of(reading)}

    def _write_original(self, folder: Path) -> dict[str, Any]:
        from ..model.saved.saving import config_files, save_files, weight_files

        own, model = self.settings.model, self.model()
        if not own.model_dump(exclude_none=True, exclude={"name"}):
            return {}
        if self.run.is_prepared and self._fingerprint("model") != self.origin("model"):
            raise UserError(f"{own.name} is no longer the model that {self.run.root} started from.")
        try:
            original = self._open(ModelSettings(name=own.name))
        except UserError:  # it scores by a distance, for which ance has only stand-ins
            original = self._open(ModelSettings(name=own.name, similarity=own.similarity))
        if (files := config_files(original)) != config_files(self._encoder):
            save_files(folder, files | weight_files(original))
            shared = model.only(
                lambda name: (folder / name).exists() and checksum_of(folder / name) == model.files[name][1]
            )
            for name in shared.files:
                (folder / name).unlink()
            shared.copy_to(folder, link=True)
        return {}

    def _write_texts(self, folder: Path) -> dict[str, Any]:
        if self._donor:
            raise UserError(f"{self._donor.root} has damaged texts. Give --data their source.")
        is_format_1 = self.run.is_prepared and self.run.read_config()[1]["format"] == 1  # which kept shared queries
        with self._service.heartbeat.waiting("the data to be read"):
            meta = sources.build_store(
                folder, self.settings.data, replace(Purpose.to_train(), keeps_apart=not is_format_1)
            )
        with contextlib.suppress(Damaged, FileNotFoundError):
            old = Published.open(self.run.part("texts")).files if self.run.is_prepared else {}
            if any(
                not (folder / name).exists() or checksum_of(folder / name) != old[name][1]
                for name in old
                if "images" not in name
            ):
                raise UserError(f"The data no longer reads as it did for {self.run.root}. Start a new run.")
        return meta

    def _write_tokens(self, max_tokens: int | None, folder: Path) -> dict[str, Any]:
        encoder, dataset, cut = self._encoder, self.dataset, {"passages": 0, "queries": 0}
        texts = {"passages": dataset.corpus.texts} | {name: dataset.split(name).texts for name in ("train", "dev")}
        for name, strings in texts.items():
            role = "passage" if name == "passages" else "query"
            with contextlib.closing(RaggedWriter(folder, name, encoder.tower(role).tokenizer.dtype)) as writer:
                for tokens, num_cut in encoder.token_batches(strings, role, max_tokens):
                    writer.append(tokens)
                    cut[name if name == "passages" else "queries"] += num_cut
                    self._service.heartbeat.advance()
        return {"cut": cut}

    def _write_bm25(self, folder: Path) -> dict[str, Any]:
        from ..data.bm25.search import search_bm25
        from ..metrics.measures import DEPTH, score_ranking

        corpus, train, dev = self.dataset.corpus, self.dataset.split("train"), self.dataset.split("dev")
        depth, data = min(self.settings.mining.depth, len(corpus)), self.settings.data
        requests = [("train", search_depth(train, depth), True), ("dev", DEPTH, False)]
        with self._service.heartbeat.waiting("BM25"):
            negatives, ranking = search_bm25(self.dataset, data.bm25, requests, self.run.data)
        without_answers(negatives, train, np.arange(len(train)), corpus, depth).save(folder)
        metrics = score_ranking(ranking, dev, corpus, data.min_grade).metrics
        return {"generation": 0, "source_step": None, "metrics": metrics}
