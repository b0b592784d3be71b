"""Using a model: encoding texts and searching with it, always in float32."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ..inferencer.index import Index, build_index, plain_index
from ..inferencer.saved_index import read_index
from ..shared.calibration import Calibration
from ..shared.data.ragged import Strings, write_rows
from ..shared.data.sources import read_texts
from ..shared.data.store import Corpus
from ..shared.encoder.cross import CrossEncoder
from ..shared.encoder.encoding import Encoding
from ..shared.encoder.recipe import Role
from ..shared.errors import UserError
from ..shared.options import Options, gather_options, settings_from
from ..shared.run.directory import Run
from .files import writing
from .inputs import open_dataset, open_encoder

_RERANK_DEPTH = 100
_CHUNK = 32_768  # texts held at a time


@dataclass(frozen=True)
class Hit:
    id: str
    score: float
    text: str
    probability: float | None = None  # of being relevant, from an export's calibration
    rerank_score: float | None = None


class Retriever:
    """A loaded model. Unless it was exported with an index, the first search encodes the corpus and keeps it."""

    def __init__(self, model: str | Path, data: str | Path | None = None, settings: Options | None = None) -> None:
        self._settings = settings_from(gather_options(data=data, model=model, settings=settings))
        self._folder = Path(self._settings.model.name or "")
        self.calibration = Calibration.load(self._folder)
        self._rerankers: dict[str, CrossEncoder] = {}
        self._encoding = Encoding(open_encoder(self._settings.model), token_budget=self._settings.mining.token_budget)

    def encode(self, texts: Iterable[str], role: Role = "passage") -> np.ndarray:
        """Float32 [texts, width], as sentence-transformers' `encode_query` and `encode_document` give them.

        With `maxp` or `late` scoring it is [texts, places, width], filled up in a way that changes no score.
        """
        if isinstance(texts, str):
            raise UserError("encode takes a list of texts, not one string.")
        parts = list(self.encode_in_chunks(texts, role))
        return np.concatenate(parts) if parts else self.encode([""], role)[:0]

    def encode_in_chunks(self, texts: Iterable[str], role: Role) -> Iterator[np.ndarray]:
        if role not in ("query", "passage"):
            raise UserError(f"There is no role {role!r}. Use 'query' or 'passage'.")
        remaining = iter(texts)
        while chunk := Strings.of(
            itertools.islice(remaining, _CHUNK // self._encoding.encoder.recipe.num_places(role))
        ):
            yield self._encoding.texts(chunk, role, for_scoring=False).cpu().numpy()

    def search(self, query: str, k: int = 10, *, only_relevant: bool = False, rerank: str | None = None) -> list[Hit]:
        """The best `k` passages. `only_relevant` keeps those that pass the export's threshold, which may be none.
        `rerank` names a cross-encoder, which reorders the best 100 that are left.
        """
        if k < 1 or not isinstance(query, str) or not query.strip():
            raise UserError("A search needs one text, and a k of 1 or more.")
        calibration, (corpus, index) = self.calibration, self._searchable
        if only_relevant and not calibration:
            raise UserError(f"{self._settings.model.name} has no threshold. Search a folder from `ance export`.")
        depth = min(max(k, _RERANK_DEPTH) if rerank else k, len(corpus))
        scores, rows = (
            part[0].tolist() for part in index.search(self._encoding.texts(Strings.of([query.strip()]), "query"), depth)
        )
        hits = [
            Hit(corpus.ids[row], score, corpus.texts[row], calibration and float(calibration.probability(score)))
            for row, score in zip(rows, scores, strict=True)
            if not (only_relevant and calibration and score < calibration.threshold)
        ]
        if rerank and hits:
            if rerank not in self._rerankers:
                self._rerankers[rerank] = CrossEncoder(rerank, self._encoding.encoder.device, exact=True)
            second = self._rerankers[rerank]([query] * len(hits), [hit.text for hit in hits])
            hits = [
                replace(hits[place], rerank_score=float(second[place])) for place in np.argsort(-second, kind="stable")
            ]
        return hits[:k]

    @cached_property
    def _searchable(self) -> tuple[Corpus, Index]:
        data, query = self._settings.data, self._encoding.texts(Strings.of(["a"]), "query")
        if not data.path and (self._folder / "index").is_dir():
            return Corpus.load(self._folder / "index"), read_index(self._folder / "index", query)
        if not data.path and not Run(self._folder).is_prepared:
            raise UserError(f"{self._settings.model.name} has no index. Give --data, or export it with --index.")
        corpus = open_dataset(data.model_copy(update={"path": data.path or str(self._folder)})).corpus
        chunks = np.split(np.arange(len(corpus)), range(_CHUNK, len(corpus), _CHUNK))
        vectors = torch.cat([self._encoding.texts(corpus.texts.take(rows), "passage") for rows in chunks])
        return corpus, build_index(plain_index(vectors.device), vectors, query)


def load(model: str | Path, data: str | Path | None = None, *, settings: Options | None = None) -> Retriever:
    """Load a Hub model, a folder, an export or a run's best model. `data` is the corpus to search."""
    return Retriever(model, data, settings)


def search(
    model: str | Path,
    query: str,
    data: str | Path | None = None,
    *,
    k: int = 10,
    only_relevant: bool = False,
    rerank: str | None = None,
) -> list[Hit]:
    """One search. For several, `load` the model once."""
    return load(model, data).search(query, k, only_relevant=only_relevant, rerank=rerank)


def encode(
    model: str | Path, input: str | Path, out: str | Path, *, role: Role = "passage", settings: Options | None = None
) -> None:
    """Write the vectors of a file's texts as a `.npy` file, rows in input order."""
    num_texts = sum(1 for _ in read_texts(Path(input), role == "query"))
    if not num_texts:
        raise UserError(f"{input} holds no texts. Check the file.")
    with writing(out, [input, model]) as file:
        write_rows(
            file,
            load(model, settings=settings).encode_in_chunks(read_texts(Path(input), role == "query"), role),
            num_texts,
        )
