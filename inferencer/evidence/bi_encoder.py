"""A bi-encoder as teacher. It encodes the corpus and the queries once per run, and any pair is then a dot product."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from ...shared.data.ragged import Strings, load_array, save_array
from ...shared.encoder import hub
from ...shared.encoder.model import Encoding
from ...shared.encoder.recipe import Role
from ...shared.encoder.saved import load_encoder
from ...shared.run.publish import digest_of
from ...shared.settings import MiningSettings, ModelSettings
from ..backend import Sample, choose_backend
from .base import Context, PairFunction, dot_products

_SHARD, _MAX_TOKENS = 100_000, 256


class _Shards:
    """Rows of several memory-mapped arrays, as if they were one."""

    def __init__(self, parts: list[np.ndarray]) -> None:
        self._parts = parts

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if len(self._parts) == 1:
            return self._parts[0][rows]
        found = np.empty((*rows.shape, self._parts[0].shape[1]), self._parts[0].dtype)
        for number, part in enumerate(self._parts):
            here = rows // _SHARD == number
            found[here] = part[rows[here] % _SHARD]
        return found


def bi_encoder_teacher(context: Context, name: str, mining: MiningSettings) -> tuple[PairFunction, PairFunction]:
    """The teacher's cosines of queries with passages, and of passages with passages."""
    key, encoding = digest_of([hub.fingerprint(name), mining.precision, len(context.train)])[:12], None

    def write(texts: Strings, role: Role, start: int, folder: Path) -> None:
        nonlocal encoding
        encoding = encoding or _encoding(context, name, mining)
        vectors = encoding.texts(texts.take(np.arange(start, min(len(texts), start + _SHARD))), role)
        save_array(folder, "vectors", torch.nn.functional.normalize(vectors).half().cpu().numpy())

    def vectors(texts: Strings, role: Role) -> np.ndarray:
        folders = (
            context.cached(f"teacher-{key}-{role}-{start}", partial(write, texts, role, start))
            for start in range(0, len(texts), _SHARD)
        )
        return _Shards([load_array(folder, "vectors") for folder in folders])  # type: ignore

    queries, passages = vectors(context.train.texts, "query"), vectors(context.corpus.texts, "passage")
    return dot_products(queries, passages), dot_products(passages, passages)


def _encoding(context: Context, name: str, mining: MiningSettings) -> Encoding:
    encoder = load_encoder(ModelSettings(name=name), context.device, _MAX_TOKENS)
    sample = Sample.of_texts(encoder, context.train, context.corpus)
    encoding = choose_backend(encoder, sample, mining).encoding(encoder, sample)
    encoding.on_progress = context.on_progress
    return encoding
