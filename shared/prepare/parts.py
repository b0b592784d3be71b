"""The parts of `data/`: texts, the starting model, token ids, BM25's negatives and evidence, each published once."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data import sources
from ..data.building.purpose import Purpose
from ..data.evidence import write_evidence
from ..data.store import Dataset
from ..errors import Damaged, UserError
from ..run.directory import Part, Run
from ..run.models import as_recorded, open_encoder
from ..service.lifecycle import Service
from ..settings.options import EVIDENCE_FILES
from ..settings.schema import ModelSettings, Settings
from ..storage.publish import Published, checksum_of, digest_of, publish, sweep
from .contents import has_same_file, queries_for_bm25, write_bm25, write_model, write_original, write_tokens
from .origins import Origins

if TYPE_CHECKING:
    from ..model.encoder import Encoder


class Parts:
    """Each part is made when it is first asked for, unless it stands there already."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self.run, self.settings = service, service.run, settings
        self._parts: dict[str, Published] = {}
        self._donor = Run(settings.data.path) if settings.data.path and Run(settings.data.path).is_prepared else None
        self.origins = Origins(self.run, settings, self._donor)
        sweep(self.run.data)

    def texts(self) -> Published:
        data = self.settings.data
        said = data.model_dump(include={"columns", "label_cut", "encoding"}, exclude_defaults=True)
        reading = [data.min_grade, said] if said else [data.min_grade]
        return self._part("texts", lambda: [self.origins.of("data"), *reading], self._write_texts)

    def model(self) -> Published:
        settings = self.settings.model.model_dump() | {"seed": self.settings.seed}
        return self._part(
            "model", lambda: [self.origins.of("model"), settings], lambda folder: write_model(folder, self._encoder)
        )

    def original(self) -> Published:
        """The starting model as its owner would run it. It has no files if the settings leave it as it is."""
        return self._part("original", lambda: [self.model().digest], self._write_original)

    def tokens(self, max_tokens: int | None) -> Published:
        def inputs() -> Any:
            return [self.texts().digest, self.model().meta["tokenizer"], max_tokens]

        def write(folder: Path) -> dict[str, Any]:
            return write_tokens(folder, self._encoder, self.dataset, max_tokens, self._show)

        return self._part("tokens", inputs, write)

    def bm25(self, resolved: Settings) -> Published:
        def inputs() -> Any:
            queries = queries_for_bm25(self.dataset, resolved)
            some = [] if queries is None else [queries.tolist()]
            return [self.texts().digest, resolved.mining.depth, resolved.data.bm25, *some]

        return self._part(
            "bm25", inputs, lambda folder: write_bm25(folder, self.dataset, resolved, self.run.data, self._show)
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

    def downloading(self) -> contextlib.AbstractContextManager[None]:
        return self._service.heartbeat.waiting("a model to download")

    def _show(self, phase: str, done: float | None) -> None:
        self._service.heartbeat.advance(phase=phase, done=done and round(done, 3))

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
        with self.downloading():
            return open_encoder(settings, torch.device("cpu"))

    @cached_property
    def _encoder(self) -> "Encoder":
        """In a prepared run, the run's own copy where that is whole."""
        is_kept = self.run.is_prepared and self._find(self.run, "model", list)
        return self._open(ModelSettings(name=str(self.run.part("model"))) if is_kept else self._source_model)

    @property
    def _source_model(self) -> ModelSettings:
        return as_recorded(self.run, self.settings).model

    @cached_property
    def dataset(self) -> Dataset:
        dataset = Dataset.load(self.run.part("texts"))
        if not self.run.is_prepared:
            dataset.check_for_training()
        return dataset

    def _write_original(self, folder: Path) -> dict[str, Any]:
        own = self._source_model
        if not own.model_dump(exclude_none=True, exclude={"name"}):
            return {}
        self.origins.require_source_model()
        try:
            original = self._open(ModelSettings(name=own.name))
        except UserError:  # it scores by a distance, for which ance has only stand-ins
            original = self._open(ModelSettings(name=own.name, similarity=own.similarity))
        return write_original(folder, original, self._encoder, self.model())

    def _write_texts(self, folder: Path) -> dict[str, Any]:
        if self._donor:
            raise UserError(f"{self._donor.root} has damaged texts. Give --data their source.")
        is_format_1 = self.run.is_prepared and self.run.read_config()[1]["format"] == 1  # which kept shared queries
        with self._service.heartbeat.waiting("the data to be read"):
            meta = sources.build_store(
                folder, self.settings.data, replace(Purpose.to_train(), keeps_apart=not is_format_1)
            )
        with contextlib.suppress(Damaged, FileNotFoundError):  # a repair must give the texts that were trained on
            old = Published.open(self.run.part("texts"))
            is_same = all(has_same_file(folder, old, name) for name in old.files if "images" not in name)
            if self.run.is_prepared and not is_same:
                raise UserError(f"The data no longer reads as it did for {self.run.root}. Start a new run.")
        return meta
