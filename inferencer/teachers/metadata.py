"""Evidence that needs no model: logs, a category tree, and shared words."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...shared.storage.pairs import PairTable
from ...shared.storage.ragged import Ragged, load_array, save_array
from .evidence import Context, PairFunction, likeness

_NUM_HASHES = 32
_SAME_CATEGORY = 0.5  # the evidence of sharing a leaf with the positive; each edge of the tree between them halves it


def from_clicks(clicks: PairTable) -> PairFunction:
    return lambda queries, rows: np.minimum(1, np.log1p(clicks.get(queries, rows, 0)) / 5)


def from_categories(context: Context, paths: np.ndarray) -> PairFunction:
    def evidence(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        own, theirs = paths[context.positives(queries)][:, :, None], paths[rows][:, None]  # [n, positives, k, levels]
        distances = ((own != theirs) * ((own > 0).astype(int) + (theirs > 0))).sum(3)
        is_known = (own[..., 0] > 0) & (theirs[..., 0] > 0)
        return (_SAME_CATEGORY * 0.5**distances * is_known).max(1)

    return evidence


def from_shared_words(context: Context, tokens: Ragged) -> PairFunction:
    """The Jaccard similarity of two passages' tokens, estimated by MinHash."""

    def write(folder: Path) -> None:
        hashes = np.random.default_rng(0).integers(
            1 << 16, size=(_NUM_HASHES, int(tokens.values.max()) + 1), dtype=np.uint16
        )
        signatures = np.empty((len(tokens), _NUM_HASHES), np.uint16)
        for start in range(0, len(tokens), 16_384):
            part = tokens.take(np.arange(start, min(len(tokens), start + 16_384)))
            signatures[start : start + len(part)].T[:] = [
                np.minimum.reduceat(row[part.values], part.offsets[:-1]) for row in hashes
            ]
            context.on_progress(0)
        save_array(folder, "signatures", signatures)

    private = replace(context, donor_cache=None)  # another run may have another tokenizer
    signatures = load_array(private.cached({"words": write})[0], "signatures")
    return likeness(context, lambda ones, others: (signatures[ones][:, None] == signatures[others]).mean(2), 0.65, 20)
