"""How to mine on this device: the fastest arithmetic that finds nearly the same negatives as float32 does."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch

from ...shared.data.ranking import NOTHING, Ranking
from ...shared.data.store import Corpus, Split
from ...shared.model.backbones.int8 import Int8Kernels
from ...shared.model.backbones.kernels import HalfGPUKernels, OneDNNKernels, has_bf16, has_onednn
from ...shared.model.encoder import Encoder
from ...shared.model.encoding import Encoding
from ...shared.run.prepared import Prepared
from ...shared.settings.schema import MiningSettings
from ...shared.storage.ragged import Ragged
from .index import IndexKind, build_index, plain_index
from .index_choice import fastest_index
from .pairs import ExactScores

MIN_OVERLAP = 0.90
OVERLAP_DEPTH = 200
MIN_PASSAGES_TO_APPROXIMATE = 2000  # below this, checking an approximation takes as long as doing without
_NUM_QUERIES, _NUM_PASSAGES = 128, 512
_PROBES_A_QUERY = 8
_CALIBRATION_TOKENS = 2500
_MIN_TOKENS_TO_COMPILE = 1_000_000  # compiling takes seconds, which the refreshes of a smaller corpus do not win back

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Precision:
    arithmetic: str
    index: IndexKind
    overlap: float = 1.0

    @classmethod
    def plain(cls, device: torch.device) -> "Precision":
        return cls("fp32", plain_index(device))

    @property
    def kind(self) -> str:
        """The number type, whether compiled or not."""
        return self.arithmetic.split()[-1]

    @property
    def is_approximate(self) -> bool:
        return self.arithmetic != "fp32" or self.index in ("torch-half", "faiss-candidates")

    def encoding(self, encoder: Encoder, sample: "Sample", token_budget: int | None = None) -> Encoding:
        if self.arithmetic == "fp32":
            return Encoding(encoder, None, token_budget)
        if self.arithmetic == "int8":
            encoding = Encoding(encoder, Int8Kernels(), token_budget)
            encoding.calibrate(*sample.for_calibration())
            return encoding
        dtype = torch.float16 if self.kind == "fp16" else torch.bfloat16
        on_gpu = encoder.device.type == "cuda"
        kernels = (
            HalfGPUKernels(dtype, compiled=self.arithmetic.startswith("compiled")) if on_gpu else OneDNNKernels(dtype)
        )
        return Encoding(encoder, kernels, token_budget)


@dataclass(frozen=True)
class Sample:
    """A few queries and passages that stand for all."""

    queries: Ragged
    passages: Ragged
    corpus_size: int

    @classmethod
    def of(cls, data: Prepared) -> "Sample":
        queries, passages = cls._rows(len(data.train), data.corpus.distinct)
        return cls(data.tokens.train.take(queries), data.tokens.passages.take(passages), len(data.corpus.distinct))

    @classmethod
    def of_texts(cls, encoder: Encoder, split: Split, corpus: Corpus, max_tokens: int | None = None) -> "Sample":
        queries, passages = cls._rows(len(split), corpus.distinct)
        tokens = (
            encoder.tokenize(split.texts.take(queries), "query", max_tokens),
            encoder.tokenize(corpus.texts.take(passages), "passage", max_tokens),
        )
        return cls(*tokens, len(corpus.distinct))

    @staticmethod
    def _rows(num_queries: int, distinct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        queries = rng.choice(num_queries, min(num_queries, _NUM_QUERIES), replace=False)
        return queries, rng.choice(distinct, min(len(distinct), _NUM_PASSAGES), replace=False)

    @property
    def num_corpus_tokens(self) -> float:
        return float(self.passages.lengths.mean()) * self.corpus_size

    def for_calibration(self) -> tuple[Ragged, Ragged]:
        """Some thousands of tokens of passages, and a few queries."""
        count = max(1, int(np.searchsorted(np.cumsum(self.passages.lengths), _CALIBRATION_TOKENS)))
        return self.passages.take(np.arange(count)), self.queries.take(np.arange(min(32, len(self.queries))))

    def top(self, encoding: Encoding, index: IndexKind) -> np.ndarray:
        """The same share of the sample as 200 is of the corpus: a fixed 200 of so few would be too easy to match."""
        size = len(self.passages)
        depth = min(size, max(8, round(OVERLAP_DEPTH * size / self.corpus_size)))
        passages = build_index(encoding.encoder.scorer, index, encoding(self.passages, "passage"))
        return passages.search(encoding(self.queries, "query"), depth)[1]


def choose_precision(
    encoder: Encoder, sample: Sample, settings: MiningSettings, without: Collection[str] = ()
) -> Precision:
    if settings.precision != "exact" and _candidates(encoder, sample):
        index = fastest_index(encoder.device, exact=False)
        if index == "faiss" and encoder.scorer.can_search_candidates:
            index = "faiss-candidates"
        if found := approximation(encoder, sample, index, without):
            logger.info("Mining in %s.", found.arithmetic)
            return found
    return Precision("fp32", fastest_index(encoder.device, exact=True))


def approximation(
    encoder: Encoder, sample: Sample, index: IndexKind, without: Collection[str] = ()
) -> Precision | None:
    """The fastest that is close enough on the sample. Among real neighbours it may yet fail: see `mined_overlap`."""
    plain = Precision.plain(encoder.device)
    candidates = [own for name in _candidates(encoder, sample) if (own := Precision(name, index)).kind not in without]
    expected = sample.top(plain.encoding(encoder, sample), plain.index) if candidates else np.zeros(0)
    for candidate in candidates:
        try:
            found = overlap(expected, sample.top(candidate.encoding(encoder, sample), index))
        except Exception as error:  # overflow, no compiler, no kernel for this card: all mean "try the next"
            logger.warning("Encoding in %s failed (%s).", candidate.arithmetic, str(error).partition("\n")[0])
            continue
        if found >= MIN_OVERLAP:
            return replace(candidate, overlap=round(found, 4))
    return None


def mined_overlap(ranking: Ranking, exact: ExactScores, corpus_size: int) -> float:
    """How much of float32's top 200 an approximate search has found, from lists that reach well below that.

    Encoding the lists again would cost as much as the search. So a few of their pairs give the size of the errors, and
    errors like those are added to the lists' scores.
    """
    rng, depth = np.random.default_rng(0), int((ranking.rows != NOTHING).sum(1).min().clip(max=2 * OVERLAP_DEPTH))
    if depth < _PROBES_A_QUERY:
        return 1.0
    queries = np.linspace(0, len(ranking.rows) - 1, np.clip(corpus_size // 128, 8, 64)).astype(int)[:, None]
    places = rng.integers(depth, size=(len(queries), _PROBES_A_QUERY))
    rescored = exact(queries.repeat(_PROBES_A_QUERY), ranking.rows[queries, places].ravel()).reshape(places.shape)
    errors = rescored - ranking.scores[queries, places]
    errors = (errors - errors.mean(1, keepdims=True)) / (1 - 1 / _PROBES_A_QUERY) ** 0.5  # a common shift moves nothing
    scores = ranking.scores[queries[:, 0], :depth] + np.take_along_axis(
        errors, rng.integers(_PROBES_A_QUERY, size=(len(queries), depth)), 1
    )
    return round(float((np.argsort(-scores, kind="stable")[:, : depth // 2] < depth // 2).mean()), 4)


def overlap(expected: np.ndarray, found: np.ndarray) -> float:
    """The share of each row of `expected` that the same row of `found` holds."""
    rows = Ragged.from_lengths(found.ravel(), np.full(len(found), found.shape[1]))
    return float(rows.contains(expected).mean())


def _candidates(encoder: Encoder, sample: Sample) -> list[str]:
    """Fastest first, and of two that are as fast, the more exact."""
    device = encoder.device
    if device.type == "cuda":
        types = ["fp16", "bf16"] if has_bf16(device) else ["fp16"]
        is_worth_compiling = (
            encoder.is_packed and has_bf16(device) and sample.num_corpus_tokens >= _MIN_TOKENS_TO_COMPILE
        )
        return [f"compiled {name}" for name in types if is_worth_compiling] + types
    is_possible = {"int8": has_onednn() and encoder.is_packed, "bf16": has_bf16(device)}
    return [name for name in is_possible if is_possible[name]]
