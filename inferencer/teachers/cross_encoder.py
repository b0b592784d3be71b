"""A cross-encoder as teacher. It is too slow for every pair, so each refresh scores the hardest that it has not met."""

import contextlib
from functools import cached_property

import numpy as np

from ...shared.data.ranking import NOTHING
from ...shared.errors import Damaged
from ...shared.model.cross_encoder import CrossEncoder
from ...shared.storage.pairs import PairTable
from ...shared.storage.publish import Published, discard, publish
from ...shared.storage.ragged import blocks, load_array, save_array
from .evidence import Context

_LEAST_BUDGET = 20_000
_PAIRS_AT_ONCE = 2048


class CrossEncoderTeacher:
    def __init__(self, context: Context, name: str, exact: bool) -> None:
        self._context, self._name, self._exact = context, name, exact
        self._all = PairTable.of([], [], [])
        self._scored_for = self._all  # the generation whose budget paid for each pair
        for path in context.cache.glob("pairs-*"):
            with contextlib.suppress(Damaged):
                found = PairTable.load(Published.open(path).verify().path, "scores")
                if len(found) > len(self._all):
                    self._all, self._scored_for = found, PairTable(found.keys, load_array(path, "generations"))
        self._known = self._all

    def __call__(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._known.get(queries, rows)

    def study(self, generation: int, rows: np.ndarray, turns: np.ndarray) -> None:
        """Spend a generation's budget on the leader's lists [queries, depth]. Doing the same generation again spends
        nothing, and leaves the teacher knowing what it knew then.
        """
        if generation not in self._scored_for.values:
            pairs = self._context.ranks.from_leader(self._unscored(rows, turns))
            if len(pairs):
                self._score(generation, pairs)
        is_known = self._scored_for.values <= generation
        self._known = PairTable(self._all.keys[is_known], self._all.values[is_known])

    def _unscored(self, rows: np.ndarray, turns: np.ndarray) -> PairTable:
        """Every query's first negative and positives come before any query's second negative. Within that, the
        queries go in the order in which the trainer will meet them.
        """
        context, chosen = self._context, []
        left = context.settings.pair_budget or max(_LEAST_BUDGET, (len(context.corpus) + len(context.train)) // 8)
        queries = np.flatnonzero(rows[:, 0] != NOTHING)
        firsts = np.column_stack([context.positives(queries), context.corpus.originals[rows[queries, 0]]])
        for rank in range(rows.shape[1]):
            column = firsts if rank == 0 else context.corpus.originals[rows[queries, rank : rank + 1]]
            is_new = np.isnan(self._all.get(queries, column)) & (rows[queries, rank : rank + 1] != NOTHING)
            pairs = PairTable.of(queries[is_new.nonzero()[0]], column[is_new], np.zeros(is_new.sum()))
            chosen.append(pairs.keys[np.argsort(turns[pairs.queries], kind="stable")[:left]])
            if (left := left - len(chosen[-1])) == 0:
                break
        keys = np.unique(np.concatenate(chosen))
        return PairTable(keys, np.zeros(len(keys), np.float32))

    def _score(self, generation: int, pairs: PairTable) -> None:
        context, ranks, queries, rows = self._context, self._context.ranks, pairs.queries, pairs.rows
        scores = np.zeros(len(pairs), np.float32)
        for part in blocks(len(pairs), _PAIRS_AT_ONCE)[ranks.rank :: ranks.size]:
            texts = list(context.train.texts.take(queries[part])), list(context.corpus.texts.take(rows[part]))
            scores[part] = self._model(*texts, context.on_progress)
        self._all = self._all.updated(PairTable(pairs.keys, np.sum(ranks.gather(scores), 0)))
        self._scored_for = self._scored_for.updated(PairTable(pairs.keys, np.full(len(pairs), generation)))
        if ranks.rank == 0:
            self._save()

    def _save(self) -> None:
        context = self._context
        context.cache.mkdir(parents=True, exist_ok=True)
        older = list(context.cache.glob("pairs-*"))
        with publish(context.cache / f"pairs-{len(self._all)}", {}, 16 * len(self._all)) as folder:
            self._all.save(folder, "scores")
            save_array(folder, "generations", self._scored_for.values)
        for path in older:
            if path.name != f"pairs-{len(self._all)}":
                discard(path)

    @cached_property
    def _model(self) -> CrossEncoder:
        return CrossEncoder(self._name, self._context.device, self._exact)
