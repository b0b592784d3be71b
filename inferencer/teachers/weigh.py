"""The one place where evidence becomes a weight: w = max(floor, the product of (1 - evidence)), unless a person has
given a verdict.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ...shared.data.ranking import NOTHING
from ...shared.logistic import fit_logistic, sigmoid
from ...shared.model.cross_encoder import is_cross_encoder
from ...shared.settings.schema import MiningSettings
from ...shared.storage.pairs import PairTable
from ...shared.storage.ragged import Ragged, blocks, load_array
from . import images, metadata
from .bi_encoder import bi_encoder_teacher
from .cross_encoder import CrossEncoderTeacher
from .evidence import Context, PairFunction, from_teacher

Combine = Callable[[np.ndarray], np.ndarray]  # evidence [n, k, sources] -> weights [n, k]

_BLOCK = 64  # queries
_CALIBRATOR_PULL = 5.0  # about as strong as twenty verdicts


class Weigher:
    def __init__(self, context: Context, files: Path, tokens: Ragged, mining: MiningSettings) -> None:
        """`files` holds the evidence that `prepare` read."""
        self._context, self._settings = context, context.settings
        settings, self._cross = context.settings, None
        self._first_teacher: PairFunction | None = None
        self._sources: list[PairFunction] = []
        for name in filter(None, (settings.teacher, settings.cross_encoder)):
            if name == settings.cross_encoder or is_cross_encoder(name):
                self._cross = CrossEncoderTeacher(context, name, mining.precision == "exact")
            else:
                self._add_teacher(bi_encoder_teacher(context, name, mining))
        words = metadata.from_shared_words(context, tokens) if self._cross or settings.shared_words else None
        if cross := self._cross:
            self._add_teacher(cross)
        if words:
            is_everywhere = settings.shared_words or not cross
            self._sources.append(lambda *pairs: words(*pairs) * (is_everywhere or np.isnan(cross(*pairs))))  # type: ignore
        if settings.scores:
            self._add_teacher(PairTable.load(files, "scores").get)
        for name in ("clicks", "cooccurrences"):
            if getattr(settings, name):
                self._sources.append(metadata.from_clicks(PairTable.load(files, name)))
        if settings.clip:
            self._sources.append(from_teacher(context, images.text_image_agreement(context, settings.clip)))
        if settings.image_model:
            self._sources.append(images.from_looks(context, settings.image_model))
        if settings.categories:
            self._sources.append(metadata.from_categories(context, load_array(files, "categories")))

    def __call__(
        self, generation: int, pools: dict[str, np.ndarray], verdicts: PairTable, turns: np.ndarray
    ) -> tuple[dict[str, np.ndarray], Ragged | None]:
        """Weights for each of the leader's lists [queries, depth], of which the first is the mined one; and new
        positives. `turns` says how soon each query comes up.
        """
        ranks = self._context.ranks
        names, verdicts = ranks.from_leader((list(pools), verdicts))
        if not self._sources and not len(verdicts):
            return {}, None
        if self._cross:
            self._cross.study(generation, pools[names[0]], turns)
        is_calibrated = self._settings.calibrate and len(verdicts) and self._sources
        weigh = partial(self._weigh_blocks, self._calibrated(verdicts) if is_calibrated else _product, verdicts)
        weights, relevant = {}, []
        for name in names:
            rows = pools.get(name, pools[names[0]])  # other ranks have nothing but an empty stand-in
            listed, weights[name] = np.flatnonzero(rows[:, 0] != NOTHING), np.ones(rows.shape, np.float16)
            shares = np.split(listed, -(-len(listed) // (_BLOCK * ranks.size)) * _BLOCK * np.arange(1, ranks.size))
            found = ranks.spread(weigh, [(own, rows[own]) for own in shares])
            for queries, (own, promoted) in zip(shares, found, strict=False):
                weights[name][queries] = own
                relevant += promoted
        merged = verdicts.updated(*relevant)
        return weights, merged.rows_where(merged.values == 1, len(self._context.train)) if merged.values.any() else None

    def _weigh_blocks(
        self, combine: Combine, verdicts: PairTable, share: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, list[PairTable]]:
        (queries, rows), relevant = share, []
        weights = np.ones(rows.shape, np.float16)
        for block in blocks(len(rows), _BLOCK):
            originals = self._context.corpus.originals[rows[block]]
            weights[block], is_promoted = self._weigh(queries[block], originals, combine, verdicts)
            if (is_promoted := is_promoted & (rows[block] != NOTHING)).any():
                askers = queries[block][is_promoted.nonzero()[0]]
                relevant.append(PairTable.of(askers, originals[is_promoted], np.ones(len(askers))))
            self._context.on_progress(0)
        return weights, relevant

    def _weigh(
        self, queries: np.ndarray, rows: np.ndarray, combine: Combine, verdicts: PairTable
    ) -> tuple[np.ndarray, np.ndarray]:
        settings = self._settings
        weights, is_promoted = (
            np.maximum(settings.floor, combine(self._evidence(queries, rows))),
            np.zeros(rows.shape, bool),
        )
        if (judge := self._cross or self._first_teacher) and (settings.drop_above or settings.promote_above):
            scores = judge(queries, rows)
            is_promoted = scores > (settings.promote_above or np.inf)
            weights[is_promoted | (scores > (settings.drop_above or np.inf))] = 0
        given = verdicts.get(queries, rows)
        return np.where(np.isnan(given), weights, 1 - given), is_promoted & np.isnan(given)

    def _add_teacher(self, teacher: PairFunction) -> None:
        self._first_teacher = self._first_teacher or teacher
        self._sources.append(from_teacher(self._context, teacher))

    def _evidence(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[n, k, sources]"""
        return np.stack([source(queries, rows) for source in self._sources] or [np.zeros(rows.shape)], 2)

    def _calibrated(self, verdicts: PairTable) -> Combine:
        """A correction of the formula, fitted to the verdicts. The ranking loss never reaches it."""

        def features(evidence: np.ndarray) -> np.ndarray:
            weights = _product(evidence).clip(1e-3, 1 - 1e-3)[..., None]
            return np.concatenate([np.log(weights / (1 - weights)), evidence, np.ones_like(weights)], -1)

        seen = features(self._evidence(verdicts.queries, verdicts.rows[:, None]))[:, 0]
        fitted = fit_logistic(seen, 1 - verdicts.values, verdicts.values, np.eye(seen.shape[1])[0], _CALIBRATOR_PULL)
        return lambda evidence: sigmoid(features(evidence) @ fitted)


def _product(evidence: np.ndarray) -> np.ndarray:
    return (1 - evidence).prod(-1)
