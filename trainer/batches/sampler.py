"""Which passages a step trains on. A batch follows from the seed, the step, the generation and checkpointed state."""

import numpy as np

from ...shared.data.answers import contains_answer, has_answers
from ...shared.data.ranking import NOTHING
from ...shared.run.generation import Generation
from ...shared.run.order import SEEN, queries_at
from ...shared.run.prepared import Prepared
from ...shared.settings.schema import Settings
from ...shared.storage.ragged import Ragged
from .batch import Batch
from .copies import near_copies
from .groups import Groups
from .odds import DRAWS, by_rank, damp_repeats, drawn_share, most_confident, verified_share, without_replacement


class Sampler:
    def __init__(self, data: Prepared, settings: Settings) -> None:
        self._data, self._settings = data, settings
        self._groups = Groups(data, settings) if settings.train.is_grouped else None
        self._drawn_share: tuple[int, float] = -1, 0.0  # for one generation
        # What each query drew last, if repeats are damped.
        self.recent = np.full(
            (len(data.train), settings.train.negatives * bool(settings.train.repeat_damping)), NOTHING, np.int32
        )

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The live arrays that a checkpoint holds."""
        return {"drawn": self.recent} | ({SEEN: self._groups.seen} if self._groups else {})

    def draw(self, generation: Generation, step: int) -> Batch:
        data, settings, known = self._data, self._settings, self._data.train.positives
        rng = np.random.default_rng([settings.seed, 1, step])
        if self._groups:
            queries, chosen = self._groups.take(generation, step, rng)
        else:
            queries = queries_at(settings, step, len(data.train))
            chosen = known.offsets[queries] + rng.integers(known.lengths_of(queries))
        positives = known.values[chosen]
        if generation.promoted is not None:
            extra = generation.promoted.lengths_of(queries)
            is_promoted = rng.integers(known.lengths_of(queries) + extra) < extra
            positives = np.where(is_promoted, _any_of(generation.promoted, queries, 1, rng)[:, 0], positives)

        # Random passages are the `random` baseline, and stand in wherever a query's list has run out.
        negatives = rng.choice(data.corpus.distinct, (len(queries), settings.train.negatives))
        if settings.mining.source != "random":
            drawn = self._hard_negatives(generation, queries, generation.ranking.positive_scores[chosen], step, rng)
            negatives = np.where(drawn == NOTHING, negatives, drawn)
        if self.recent.size:
            self.recent[queries] = negatives
        if self._groups:  # a query's own positive fills the place of a negative that it does without
            is_needed = self._needed_beside(self._groups, generation, queries, negatives, rng)
            negatives = np.where(is_needed, negatives, positives[:, None])

        passages, places = np.unique(
            data.corpus.originals[np.column_stack([positives, negatives])], return_inverse=True
        )
        weights = np.full((len(queries), len(passages)), settings.train.loss != "pairwise", np.float32)
        np.put_along_axis(weights, places[:, 1:], 1, 1)
        self._weigh(weights, generation, queries, passages)
        if settings.train.mask_copies:
            tokens = data.tokens.train.take(queries), data.tokens.passages.take(passages)
            is_verified = data.train.verified.take(queries).contains(passages[None, :])
            weights[near_copies(*tokens, places[:, 0]) & ~is_verified] = 0
        return Batch(queries, passages, places[:, 0], weights)

    def _needed_beside(
        self, groups: Groups, generation: Generation, queries: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Which drawn negatives add to the groups: verified ones, and a share of those that are nobody's positive."""
        if self._drawn_share[0] != generation.number:
            share = drawn_share(groups.share_out_of_reach(generation), len(self._data.train))
            self._drawn_share = generation.number, share
        is_verified = self._data.train.verified.take(queries).contains(rows)
        return is_verified | (~groups.is_positive(rows) & (rng.random(rows.shape) < self._drawn_share[1]))

    def _hard_negatives(
        self,
        generation: Generation,
        queries: np.ndarray,
        positive_scores: np.ndarray,
        step: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """[queries, train.negatives], from the mined list or, by their shares, from the others."""
        settings, train = self._settings, self._settings.train
        gaps = (generation.ranking.scores[queries] - np.nan_to_num(positive_scores, neginf=0)[:, None]) / (
            train.temperature or 1
        )
        # BM25's scores are not on the model's scale.
        odds = (by_rank if train.draw == "simans" and not generation.number else DRAWS[train.draw])(gaps)
        drawn = self._from_pool(generation, "mined", queries, odds, rng)
        lots = rng.random(drawn.shape)
        for name, share in (("previous", train.previous_share), ("neighbours", train.neighbour_share)):
            if share:
                others = self._from_pool(
                    generation, name, queries, (by_rank if train.draw == "simans" else DRAWS[train.draw])(gaps), rng
                )
                drawn = np.where((lots >= 0) & (lots < share) & (others != NOTHING), others, drawn)
                lots -= share
        epoch = step * len(queries) / len(self._data.train)
        if share := verified_share(settings, epoch, settings.mining.source == "ance" and not generation.number):
            safest = self._from_pool(
                generation, "mined", queries, odds * most_confident(generation.weights[queries]), rng
            )
            verified = _any_of(self._data.train.verified, queries, train.negatives, rng)
            drawn = np.where(rng.random(drawn.shape) < share, np.where(verified == NOTHING, safest, verified), drawn)
        return drawn

    def _from_pool(
        self, generation: Generation, name: str, queries: np.ndarray, odds: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A doubted negative is drawn less, as well as counting for less: drawing it would waste the place."""
        train = self._settings.train
        rows, weights = (array[queries] for array in generation.pool(name))
        odds = odds * weights * (rows != NOTHING)
        if train.repeat_damping:
            odds = damp_repeats(odds, rows, self.recent[queries], train.repeat_damping)
        places = without_replacement(odds, train.negatives, rng)
        drawn = np.take_along_axis(np.where(odds > 0, rows, NOTHING), places, 1)
        return np.pad(drawn, ((0, 0), (0, train.negatives - drawn.shape[1])), constant_values=NOTHING)

    def _weigh(self, weights: np.ndarray, generation: Generation, queries: np.ndarray, passages: np.ndarray) -> None:
        """A passage in a query's lists has its published weight, whether that query drew it or another did."""
        data, published = self._data, np.ones_like(weights)
        for name in ("previous", "neighbours", "mined") if "weights" in generation.arrays else ():
            rows, own = (array[queries] for array in generation.pool(name))
            originals = data.corpus.originals[rows]
            places = np.searchsorted(passages, originals).clip(max=len(passages) - 1)
            is_here = (passages[places] == originals) & (rows != NOTHING)
            published[is_here.nonzero()[0], places[is_here]] = own[is_here]
        weights *= published
        for relevant in (data.train.excluded, generation.promoted):
            if relevant is not None:
                weights[relevant.take(queries).contains(passages[None, :])] = 0
        if has_answers(data.train):
            weights[contains_answer(data.train, queries, data.corpus, np.broadcast_to(passages, weights.shape))] = 0


def _any_of(lists: Ragged, queries: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[queries, count] values from each query's list, running on from a random place; NOTHING for an empty list."""
    lengths = lists.lengths_of(queries)[:, None]
    places = (rng.integers(np.maximum(lengths, 1)) + np.arange(count)) % np.maximum(lengths, 1)
    found = np.full(places.shape, NOTHING)
    has_some = lengths[:, 0] > 0
    found[has_some] = lists.values[(lists.offsets[queries][:, None] + places)[has_some]]
    return found
