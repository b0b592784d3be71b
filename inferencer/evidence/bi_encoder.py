"""A bi-encoder as teacher. It encodes the corpus and the queries once per run, and any pair is then a dot product."""

from functools import cache, partial

from ...shared.encoder import hub
from ...shared.encoder.encoding import Encoding
from ...shared.encoder.saved import load_encoder
from ...shared.errors import UserError
from ...shared.run.publish import digest_of
from ...shared.settings import MiningSettings, ModelSettings
from ..backend import Sample, choose_backend
from .base import Context, PairFunction, dot_products

_MAX_TOKENS = 256


def bi_encoder_teacher(context: Context, name: str, mining: MiningSettings) -> PairFunction:
    """The teacher's cosines of queries with passages."""
    key, encoding = (
        digest_of([hub.fingerprint(name), mining.precision])[:12],
        cache(partial(_encoding, context, name, mining)),
    )
    queries = context.vectors(
        f"teacher-{key}-query", context.train.texts, lambda texts: encoding().texts(texts, "query")
    )
    passages = context.vectors(
        f"teacher-{key}-passage", context.corpus.texts, lambda texts: encoding().texts(texts, "passage")
    )
    return dot_products(queries, passages)


def _encoding(context: Context, name: str, mining: MiningSettings) -> Encoding:
    encoder = load_encoder(ModelSettings(name=name), context.device, _MAX_TOKENS)
    if encoder.recipe.scoring != "single":
        raise UserError(f"{name} has several vectors a text. Choose a bi-encoder or a cross-encoder as the teacher.")
    sample = Sample.of_texts(encoder, context.train, context.corpus)
    encoding = choose_backend(encoder, sample, mining).encoding(encoder, sample)
    encoding.on_progress = context.on_progress
    return encoding
