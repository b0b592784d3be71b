"""A bi-encoder as teacher. It encodes the corpus and the queries once per run, and any pair is then a dot product."""

from functools import cache, partial

from ...shared.errors import UserError
from ...shared.model.backbones.kernels import has_bf16
from ...shared.model.encoding import Encoding
from ...shared.model.saved import hub
from ...shared.model.saved.loading import load_encoder
from ...shared.settings.schema import MiningSettings, ModelSettings
from ...shared.storage.publish import digest_of
from ..search.precision import Sample, choose_precision
from .evidence import Context, PairFunction, dot_products

_MAX_TOKENS = 256


def bi_encoder_teacher(context: Context, name: str, mining: MiningSettings) -> PairFunction:
    """The teacher's cosines of queries with passages."""
    key, encoding = (
        digest_of([hub.fingerprint(name), mining.precision])[:12],
        cache(partial(_encoding, context, name, mining)),
    )
    queries = context.vectors(f"teacher-{key}-query", context.train.texts, lambda texts: encoding()(texts, "query"))
    passages = context.vectors(
        f"teacher-{key}-passage", context.corpus.texts, lambda texts: encoding()(texts, "passage")
    )
    return dot_products(queries, passages)


def _encoding(context: Context, name: str, mining: MiningSettings) -> Encoding:
    encoder = load_encoder(ModelSettings(name=name), context.device, _MAX_TOKENS)
    if not encoder.scorer.has_one_vector:
        raise UserError(f"{name} has several vectors a text. Choose a bi-encoder or a cross-encoder as the teacher.")
    sample = Sample.of_texts(encoder, context.train, context.corpus)
    may_overflow = ["fp16"] * has_bf16(context.device)  # and nothing here could do a shard again
    encoding = choose_precision(encoder, sample, mining, without=may_overflow).encoding(encoder, sample)
    encoding.on_progress = context.on_progress
    return encoding
