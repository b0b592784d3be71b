"""Using a model: encoding texts and searching with it, always in float32."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..inferencer.search.mapped import index_of_texts
from ..inferencer.search.saved_index import read_index
from ..shared.data.building.purpose import Purpose
from ..shared.data.sources import read_texts
from ..shared.data.store import Corpus
from ..shared.errors import UserError
from ..shared.metrics.calibration import Calibration
from ..shared.metrics.levels import LEVEL_DEPTH
from ..shared.model.cross_encoder import CrossEncoder
from ..shared.model.encoding import Encoding
from ..shared.model.recipe import Role
from ..shared.model.scorers.single import Index
from ..shared.run.directory import Run
from ..shared.run.models import open_encoder
from ..shared.settings.options import Options, gather_options, settings_from
from ..shared.settings.usage import READING, refuse_unused
from ..shared.storage.frames import Data, as_location
from ..shared.storage.outputs import writing
from ..shared.storage.ragged import Strings, write_rows
from .inputs import open_dataset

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

    def __init__(self, model: str | Path, data: Data = None, settings: Options | None = None) -> None:
        self._settings = settings_from(gather_options(data=data, model=model, settings=settings))
        refuse_unused(settings, "encoding or searching", *READING, "model.", "mining.token_budget")
        self._folder = Path(self._settings.model.name or "")
        self.calibration = Calibration.of(self._settings.model)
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
            itertools.islice(remaining, _CHUNK // self._encoding.encoder.scorer.num_places(role))
        ):
            yield self._encoding(chunk, role, for_scoring=False).cpu().numpy()

    def search(self, query: str, k: int = 10, *, only_relevant: bool = False, rerank: str | None = None) -> list[Hit]:
        """The best `k` passages. `only_relevant` keeps those that pass the export's threshold, which may be none.
        `rerank` names a cross-encoder, which reorders the best 100 that are left.
        """
        if k < 1 or not isinstance(query, str) or not query.strip():
            raise UserError("A search needs one text, and a k of 1 or more.")
        calibration, (corpus, index) = self.calibration, self._searchable
        if only_relevant and not calibration:
            raise UserError(f"{self._settings.model.name} has no threshold. Search a folder from `ance export`.")
        depth = min(max(k, _RERANK_DEPTH if rerank else LEVEL_DEPTH), len(corpus))
        (scores,), (rows,) = index.search(self._encoding(Strings.of([query.strip()]), "query"), depth)
        hits = [Hit(corpus.ids[row], float(score), corpus.texts[row]) for row, score in zip(rows, scores, strict=True)]
        if calibration:
            hits = [
                replace(hit, probability=float(chance))
                for hit, passes, chance in zip(hits, *calibration.judge(scores), strict=True)
                if passes or not only_relevant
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
        data = self._settings.data
        if not (data.path or data.corpus) and (self._folder / "index").is_dir():
            if data.model_dump(exclude_defaults=True):
                raise UserError("An exported index is searched as it stands. Give --data, or leave out how to read it.")
            return read_index(self._folder / "index", self._encoding)
        if not (data.path or data.corpus) and not Run(self._folder).is_prepared:
            raise UserError(f"{self._settings.model.name} has no index. Give --data, or export it with --index.")
        corpus = open_dataset(
            data if data.path or data.corpus else data.model_copy(update={"path": str(self._folder)}),
            Purpose.to_search(),
        ).corpus
        return corpus, index_of_texts(corpus.texts, self._encoding)


def load(model: str | Path, data: Data = None, *, settings: Options | None = None) -> Retriever:
    """Load a Hub model, a folder, an export or a run's best model. `data` is the corpus to search."""
    return Retriever(model, data, settings)


def search(
    model: str | Path,
    query: str,
    data: Data = None,
    *,
    k: int = 10,
    only_relevant: bool = False,
    rerank: str | None = None,
    settings: Options | None = None,
) -> list[Hit]:
    """One search. For several, `load` the model once."""
    return load(model, data, settings=settings).search(query, k, only_relevant=only_relevant, rerank=rerank)


def encode(
    model: str | Path, input: Data, out: str | Path, *, role: Role = "passage", settings: Options | None = None
) -> None:
    """Write the vectors of a file's texts as a `.npy` file, rows in input order."""
    refuse_unused(settings, "`ance encode`", "model.", "mining.token_budget", "data.columns", "data.encoding")
    path, reading = Path(as_location(input) or ""), settings_from(gather_options(settings=settings)).data
    if not (num_texts := sum(1 for _ in read_texts(path, reading, role == "query"))):
        raise UserError(f"{path} holds no texts. Check the file.")
    with writing(out, [path, model]) as file:
        texts = read_texts(path, reading, role == "query", is_quiet=True)
        write_rows(file, load(model, settings=settings).encode_in_chunks(texts, role), num_texts)
