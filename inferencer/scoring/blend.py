"""How much of training to keep: weights = start + share * (trained - start).

Word embeddings that learn fast also memorise their topics, so they get a share of their own. Shares are tried on some
dev queries, among the passages that the trained model found for them, and not on the corpus.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from ...shared.data.ranking import NOTHING
from ...shared.errors import Damaged
from ...shared.model.encoder import Encoder
from ...shared.model.encoding import Encoding
from ...shared.model.saved.saving import save_files, weight_files
from ...shared.run.directory import Run
from ...shared.run.history import History
from ...shared.run.policy import Task
from ...shared.run.prepared import Prepared
from ...shared.run.state import BLEND, Blend
from ...shared.settings.schema import Settings
from ...shared.storage.publish import Published, publish
from ...shared.storage.ragged import Ragged
from ..search.index import plain_index
from ..search.top_k import Search, retrieve

NUM_CANDIDATES = 30  # for each query

_WHOLE = Blend(1.0, 1.0)
_WALKS = {"words": [(0.5, 0.25, 0.0)], "rest": [(0.7, 0.4), (1.3,)]}  # each goes on for as long as it gains
SHARE_OF_TRAINING = 0.1  # of its tokens, that one trial may read
LEAST_QUERIES, _MOST_QUERIES = 100, 1000
_CUT_OFF = 10


def blend_for(task: Task, run: Run, data: Prepared, encoder: Encoder, encoding: Callable[[], Encoding]) -> Blend | None:
    """Leave the blended model in `work/`, if there is one. A restart takes it up, since shards are scored with it."""
    with contextlib.suppress(Damaged, FileNotFoundError):
        if (meta := Published.open(run.blend).verify().meta)["digest"] == task.digest:
            return Blend(*meta["blend"])
    trained = Published.open(run.best_model(task.step))
    trial = _Trial(data, run.settings(), History(run).dev_hits(task.digest.removeprefix(BLEND)))

    def gains_of(blend: Blend) -> np.ndarray:
        _load_blend(encoder, run.part("model"), trained.path, blend)
        return trial.gains(encoding())

    if blend := choose_blend(gains_of):
        _load_blend(encoder, run.part("model"), trained.path, blend)
        weights = {name: {key: own.cpu() for key, own in file.items()} for name, file in weight_files(encoder).items()}
        with publish(run.blend, {"digest": task.digest, "blend": blend}, trained.size) as folder:
            trained.only(lambda name: name not in weights).copy_to(folder)
            save_files(folder, weights)
    return blend


def choose_blend(gains_of: Callable[[Blend], np.ndarray]) -> Blend | None:
    """From each query's score under a blend. None unless the gain is twice its standard error: few queries cannot
    tell, and the best of several trials is partly luck.
    """
    best, found = _WHOLE, {_WHOLE: gains_of(_WHOLE)}
    for name, walks in _WALKS.items():
        for walk in walks:
            for share in walk if getattr(best, name) == 1 else ():
                tried = best._replace(**{name: share})
                found[tried] = gains_of(tried)
                if found[tried].mean() <= found[best].mean():
                    break
                best = tried
    lead = found[best] - found[_WHOLE]
    return best if len(lead) > 1 and lead.mean() > 2 * lead.std(ddof=1) / np.sqrt(len(lead)) else None


def _load_blend(encoder: Encoder, start: Path, trained: Path, blend: Blend) -> None:
    words = {tower.transformer.get_input_embeddings().weight.data_ptr() for tower in encoder.towers}
    for name, weights in weight_files(encoder).items():
        before, after = load_file(start / name), load_file(trained / name)
        for key, weight in weights.items():
            share = blend.words if weight.data_ptr() in words else blend.rest
            weight.copy_(torch.lerp(before[key], after[key], share) if weight.is_floating_point() else after[key])


class _Trial:
    """Some dev queries, and their candidates together."""

    def __init__(self, data: Prepared, settings: Settings, hits: np.ndarray | None) -> None:
        """`hits` are the trained model's for all of dev. Without them the whole corpus is searched."""
        self._data, dev = data, data.dev
        order = np.random.default_rng(0).permutation(np.flatnonzero(dev.positives.lengths))[:_MOST_QUERIES]
        self._queries, self._rows = order, data.corpus.distinct
        if hits is not None:
            self._queries, self._rows = self._within_budget(order, hits[order], _tokens_trained_on(data, settings))
        self._positives = data.corpus.as_originals(dev.positives.take(self._queries))
        itself = np.array([dev.itself.get(dev.ids[query], NOTHING) for query in self._queries])
        self._itself = Ragged.from_lengths(itself, np.ones(len(itself), int))

    def gains(self, encoding: Encoding) -> np.ndarray:
        """Each query's nDCG@10, counting all positives alike."""
        tokens, encoder = self._data.tokens, encoding.encoder
        search = Search(encoding(tokens.dev, "query", self._queries), _CUT_OFF, excluded=self._itself)
        retrieve(encoding, plain_index(encoder.device), tokens.passages, self._rows, [search])
        discounts = 1 / np.log2(np.arange(_CUT_OFF) + 2)
        ideal = discounts.cumsum()[np.minimum(self._positives.lengths, _CUT_OFF) - 1]
        return self._positives.contains(search.hits.astype(np.int32)) @ discounts / ideal

    def _within_budget(self, order: np.ndarray, hits: np.ndarray, num_trained: float) -> tuple[np.ndarray, np.ndarray]:
        data, positives = self._data, self._data.dev.positives.take(order)
        is_hit = hits != NOTHING
        rows = data.corpus.originals[np.concatenate([hits[is_hit], positives.values])]
        askers = np.concatenate([is_hit.nonzero()[0], positives.owners])
        by_asker = np.argsort(askers, kind="stable")
        rows, firsts = np.unique(rows[by_asker], return_index=True)
        askers = askers[by_asker][firsts]  # the first that needs each passage
        costs = np.bincount(askers, data.tokens.passages.lengths_of(rows), len(order))
        count = max(LEAST_QUERIES, int(np.searchsorted(costs.cumsum(), SHARE_OF_TRAINING * num_trained, "right")))
        return order[:count], rows[askers < count]


def _tokens_trained_on(data: Prepared, settings: Settings) -> float:
    query, passage = (len(tokens.values) / len(tokens) for tokens in (data.tokens.train, data.tokens.passages))
    return (settings.train.steps or 0) * settings.train.queries_a_step * (query + passage)
