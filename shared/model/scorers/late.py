"""Late interaction: one vector a token, with ColBERT's markers, query expansion and skipped tokens."""

import numpy as np
import torch
from torch import Tensor

from ...storage.ragged import Ragged, spans
from ..backbones.batch import to_device
from ..backbones.interface import Backbone
from ..backbones.kernels import exact_kernels
from ..recipe import Recipe, Role
from ..tokenizer import Tokenizer
from .max_sim import MaxSim, counts_of
from .single import FlatIndex, Index

_NUM_CHECKED = 16  # queries
_MIN_OVERLAP = 0.98
_MAX_SHARE = 0.25  # of the passages: a pair takes about four times as long to rescore as in brute force


class Late(MaxSim):
    can_search_candidates = True

    def __init__(self, recipe: Recipe, tokenizer: Tokenizer) -> None:
        super().__init__(recipe, tokenizer)
        pretrained, self._rules = tokenizer.pretrained, recipe.colbert
        self._id_of, self._mask_id = (
            pretrained.convert_tokens_to_ids,
            pretrained.mask_token_id or pretrained.eos_token_id,
        )
        # For a word that the vocabulary lacks, PyLate skips the unknown token, and sentence-transformers nothing.
        ids = self._id_of(list(self._rules.skiplist_words))
        self._skipped_ids = np.array([own for own in ids if recipe.is_pylate or own != pretrained.unk_token_id], int)

    def tokenize(self, texts: list[str], role: Role) -> tuple[Ragged, int]:
        rules, limit = self._rules, self.recipe.max_tokens(role)
        marker = rules.query_prefix if role == "query" else rules.document_prefix
        marks = [self._id_of(marker)] if marker else []
        least = min(limit, self.recipe.expand_to or limit) * (role == "query" and rules.do_query_expansion)
        tokens, num_cut = self.tokenizer.ids(texts, role, limit - len(marks))
        if marks or least:
            rows = (tokens.row(row).tolist() for row in range(len(tokens)))
            marked = ([*ids[:1], *marks, *ids[1:]] for ids in rows)
            tokens = Ragged.from_lists([ids + [self._mask_id] * (least - len(ids)) for ids in marked])
        return tokens, num_cut

    def num_places(self, role: Role) -> int:
        return self.recipe.max_tokens(role)

    def counts(self, tokens: Ragged, is_query: np.ndarray) -> np.ndarray:
        return tokens.lengths

    def relative_size(self) -> float:
        return super().relative_size() / 12  # its vectors are narrower, and there are fewer to search

    def states(self, backbone: Backbone, tokens: Ragged, is_query: np.ndarray) -> tuple[Tensor, np.ndarray]:
        is_kept = is_query[tokens.owners] | ~np.isin(tokens.values, self._skipped_ids)
        is_kept[tokens.offsets[:-1]] = True
        visible = tokens.lengths
        if self._rules.do_query_expansion and not self._rules.attend_to_expansion_tokens:
            visible = visible - is_query * tokens.where(tokens.values == self._mask_id).lengths
        batch, order = backbone.batch(tokens, visible)
        places = spans(batch.starts[np.argsort(order)], tokens.lengths)[is_kept]
        return backbone(batch, to_device(places, batch.ids.device)).float(), tokens.where(is_kept).lengths

    def index(self, passages: Tensor, flat: FlatIndex, by_candidates: bool = False) -> Index:
        return LateIndex(passages, flat if by_candidates else None)


class LateIndex:
    """MaxSim by brute force; or, given `flat`, candidates from an index of each passage's mean vector, rescored
    exactly. It takes as many candidates as a few queries need to match brute force, if that is still the quicker way.
    """

    def __init__(self, passages: Tensor, flat: FlatIndex | None = None) -> None:
        self._passages, self._counts, self._means = passages, counts_of(passages), None
        if flat:
            spare = (passages.shape[1] - self._counts)[:, None] * passages[:, 0]
            self._means = flat(torch.nn.functional.normalize(passages.sum(1) - spare))

    def search(self, queries: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        queries = queries[:, : int(queries.any(2).sum(1).max())]
        count = self.num_candidates(queries, k)
        parts = queries.split(max(1, (1 << 25) // len(self._passages)))
        found = [(self._rescored(part, count) if count else self._exact(part)).topk(k) for part in parts]
        return torch.cat([top.values for top in found]).cpu().numpy(), torch.cat(
            [top.indices for top in found]
        ).cpu().numpy()

    def num_candidates(self, queries: Tensor, k: int) -> int | None:
        most = int(len(self._passages) * _MAX_SHARE)
        if not self._means or most < k or len(queries) < 4 * _NUM_CHECKED:
            return None
        checked = queries[:: len(queries) // _NUM_CHECKED]
        candidates = torch.from_numpy(self._means.search(checked.sum(1), most)[1])
        is_wanted = torch.zeros(len(checked), len(self._passages)).scatter_(1, self._exact(checked).topk(k).indices, 1)
        is_enough = is_wanted.gather(1, candidates).mean(0).cumsum(0) >= _MIN_OVERLAP * k
        return max(k, int(is_enough.int().argmax()) + 1) if is_enough.any() else None

    def _exact(self, queries: Tensor) -> Tensor:
        """In tiles of passages of similar length."""
        is_real, scores = queries.any(2), queries.new_empty(len(self._passages), len(queries))
        tokens, (lengths, order) = queries[is_real], self._counts.sort(descending=True)
        similarities = exact_kernels(tokens.device).product(tokens, tokens.new_zeros(len(tokens)))
        lengths = lengths.tolist()
        size = max(1, (1 << (27 if tokens.is_cuda else 22)) // (len(tokens) * lengths[0]))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            scores[rows] = _summed(similarities(self._passages[rows, : lengths[start]]).amax(1), is_real)
        return scores.T

    def _rescored(self, queries: Tensor, count: int) -> Tensor:
        """Passage by passage, because queries are the smaller thing to gather."""
        assert self._means
        candidates = torch.from_numpy(self._means.search(queries.sum(1), count)[1])
        chosen = torch.zeros(len(self._passages), len(queries), dtype=torch.bool).scatter_(0, candidates.T, True)
        scores = torch.full(chosen.shape, -torch.inf)
        for row, (marks, length) in enumerate(zip(chosen, self._counts.tolist(), strict=True)):
            if len(askers := marks.nonzero()[:, 0]):
                scores[row, askers] = (queries[askers] @ self._passages[row, :length].T).amax(2).sum(1)
        return scores.T


def _summed(best: Tensor, is_real: Tensor) -> Tensor:
    """[passages, real query tokens] -> [passages, queries]"""
    places = (is_real.flatten().cumsum(0) - 1).clamp(min=0).view_as(is_real)
    return (best[:, places] * is_real).sum(2)
