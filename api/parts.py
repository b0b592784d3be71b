"""The parts of `data/`: the texts, the starting model, the token ids and BM25's negatives, each published once."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..shared import defaults
from ..shared.data import sources
from ..shared.data.ragged import RaggedWriter
from ..shared.data.store import Dataset
from ..shared.encoder import hub
from ..shared.errors import Damaged, UserError
from ..shared.run.publish import Published, digest_of, publish, sweep
from ..shared.run.service import Service
from ..shared.settings import Settings

if TYPE_CHECKING:
    from ..shared.encoder.model import Encoder


def describe_data(meta: dict[str, Any]) -> str:
    sizes = ", ".join(f"{count:,} {what}" for what, count in meta["sizes"].items())
    return f"Read {sizes}." + "".join(f"\n  {what}: {count:,}" for what, count in meta["notes"].items())


class Parts:
    """Each part is made when it is first asked for, unless it stands there already."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._run, self.settings = service, service.run, settings
        self._origins: dict[str, str] = {}
        self._parts: dict[str, Published] = {}
        sweep(self._run.data)

    def origin(self, what: str) -> str:
        """The fingerprint of the "data" or the "model". In a prepared run it must be the one on record."""
        if what not in self._origins:
            name = self.settings.model.name or ""
            found = sources.fingerprint(self.settings.data) if what == "data" else hub.fingerprint(name)
            if self._run.is_prepared:
                stored, origin = self._run.read_config()
                # The run has its own copy of the model, so the folder that it came from may be gone.
                is_gone = what == "model" and not Path(name).exists() and str(Path(name).resolve()) == stored.model.name
                if found != origin[what] and not is_gone:
                    other = "other data" if what == "data" else "another model"
                    raise UserError(f"{self._run.root} was made with {other}. Leave out --{what}, or start a new run.")
            self._origins[what] = found
        return self._origins[what]

    def texts(self) -> Published:
        return self._part("texts", lambda: [self.origin("data"), self.settings.data.model_dump()], self._write_texts)

    def model(self) -> Published:
        settings = self.settings.model.model_dump() | {"seed": self.settings.seed}
        return self._part("model", lambda: [self.origin("model"), settings], self._write_model)

    def tokens(self) -> Published:
        return self._part("tokens", lambda: [self.texts().digest, self.model().digest], self._write_tokens)

    def bm25(self) -> Published:
        return self._part("bm25", lambda: [self.texts().digest, self.settings.mining.depth], self._write_bm25)

    def _part(self, name: Any, inputs: Callable[[], Any], write: Callable[[Path], dict[str, Any]]) -> Published:
        """A part left by an interrupted start is kept only if it was made from the same inputs."""
        path = self._run.part(name)
        if name not in self._parts:
            with contextlib.suppress(Damaged, FileNotFoundError):
                found = Published.open(path).verify()
                if self._run.is_prepared or found.meta["inputs"] == digest_of(inputs()):
                    self._parts[name] = found
        if name not in self._parts:
            meta = {"inputs": digest_of(inputs())}
            with publish(path, meta) as folder:
                meta.update(write(folder))
            self._parts[name] = Published.open(path)
        return self._parts[name]

    @cached_property
    def _encoder(self) -> "Encoder":
        import torch

        from ..shared.encoder.saved import load_encoder

        torch.manual_seed(self.settings.seed)  # for the weights that the files lack: an unused pooler, a new head
        with self._service.heartbeat.waiting("the model to download"):
            return load_encoder(self.settings.model, torch.device("cpu"), defaults.MAX_AUTOMATIC_TOKENS)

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
            return sources.build_store(folder, self.settings.data, for_training=True)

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

        corpus, dev, settings = self._dataset.corpus, self._dataset.split("dev"), self.settings
        bm25 = BM25(corpus, self._service.heartbeat.advance)
        bm25.search(self._dataset.split("train"), min(settings.mining.depth, len(corpus)), negatives_only=True).save(
            folder
        )
        metrics = score_ranking(bm25.search(dev, DEPTH, negatives_only=False), dev, corpus, settings.data.min_grade)
        return {"generation": 0, "source_step": None, "metrics": metrics}
