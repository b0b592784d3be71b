"""Texts to token ids: the same ids as the model's tokenizer gives, without tokenising what would be cut off."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import tokenizers
from tokenizers import normalizers

from ..data.ragged import Ragged, Strings, spans
from ..errors import UserError
from ..run.publish import digest_of
from .recipe import Recipe, Role

_CHARACTERS_PER_TOKEN = 6  # a little over what English needs; a text that falls short is tokenised again in full
_MARGIN = 8  # tokens: those just before a cut might have been split another way without it


class Tokenizer:
    def __init__(self, pretrained: Any, recipe: Recipe) -> None:
        self._recipe = recipe
        self._backend = tokenizers.Tokenizer.from_str(pretrained.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()
        if recipe.lower_case:
            own = [self._backend.normalizer] if self._backend.normalizer else []
            self._backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])  # type: ignore
        self._special_ids = set(pretrained.all_special_ids)
        self._filler = pretrained.pad_token_id or 0
        self._num_opening = self._backend.encode("a").special_tokens_mask.index(0)
        self._mask_id, self._id_of = (
            pretrained.mask_token_id or pretrained.eos_token_id,
            pretrained.convert_tokens_to_ids,
        )
        self.skipped_ids = np.array(self._id_of(list(recipe.late.skiplist_words)), int)
        self._num_closing = self._backend.encode("a").special_tokens_mask[::-1].index(0)
        self.dtype = np.uint16 if self._backend.get_vocab_size() <= 1 << 16 else np.int32

    @property
    def vocabulary(self) -> dict[str, int]:
        return self._backend.get_vocab()

    @property
    def fingerprint(self) -> str:
        """The same for two tokenizers only if they give the same ids."""
        rules = [(self._recipe.prompt(role), self._recipe.max_tokens(role)) for role in ("query", "passage")]
        return digest_of(
            [
                self._backend.to_str(),
                rules,
                self._recipe.num_places("passage"),
                self._recipe.scoring,
                asdict(self._recipe.late),
            ]
        )

    def __call__(self, texts: Strings, role: Role) -> Ragged:
        return Ragged.join([Ragged.from_lists([]), *(tokens for tokens, _ in self.batches(texts, role))])

    def batches(self, texts: Strings, role: Role) -> Iterator[tuple[Ragged, int]]:
        """Tokens, and the number of texts that were cut, a few thousand texts at a time."""
        recipe, prompt = self._recipe, self._recipe.prompt(role)
        marker = recipe.late.query_prefix if role == "query" else recipe.late.document_prefix
        limit = recipe.max_tokens(role) - bool(marker)
        num_blocks = recipe.num_places(role) if recipe.scoring == "maxp" else 1
        opening = len(self._backend.encode(prompt.rstrip()).ids) - self._num_closing if prompt else self._num_opening
        room = limit - opening - self._num_closing
        if room < 1:
            raise UserError(f"model.{role}_tokens leaves no room after the prompt and the special tokens. Raise it.")
        reach = limit + (num_blocks - 1) * room
        for batch in texts.batches():
            whole = Ragged.from_lists(self._leading_ids([prompt + text for text in batch] if prompt else batch, reach))
            tokens = self._cut(whole, reach)
            if num_blocks > 1:
                tokens = Ragged.from_lists(
                    [self._in_blocks(tokens.row(row).tolist(), opening, room) for row in range(len(tokens))]
                )
            elif marker or (role == "query" and recipe.late.do_query_expansion):
                tokens = Ragged.from_lists(
                    [self._marked(tokens.row(row).tolist(), marker, role) for row in range(len(tokens))]
                )
            yield tokens, int((whole.lengths > reach).sum())

    def visible_lengths(self, tokens: Ragged, is_query: np.ndarray) -> np.ndarray:
        """Tokens that others attend to: all but a ColBERT query's filling of masks."""
        late = self._recipe.late
        if not late.do_query_expansion or late.attend_to_expansion_tokens:
            return tokens.lengths
        return tokens.lengths - is_query * tokens.where(tokens.values == self._mask_id).lengths

    def _in_blocks(self, ids: list[int], opening: int, room: int) -> list[int]:
        """Blocks end to end, each with its own special tokens and prompt. All but the last are full."""
        end = len(ids) - self._num_closing
        starts = range(opening, max(end, opening + 1), room)
        return [
            token for start in starts for token in (*ids[:opening], *ids[start : min(end, start + room)], *ids[end:])
        ]

    def _marked(self, ids: list[int], marker: str, role: Role) -> list[int]:
        ids[1:1] = [self._id_of(marker)] if marker else []
        is_filled = role == "query" and self._recipe.late.do_query_expansion
        return ids + [self._mask_id] * (self._recipe.max_tokens(role) - len(ids)) * is_filled

    def prompt_length(self, role: Role) -> int:
        """Leading tokens that pooling skips."""
        prompt = self._recipe.prompt(role)
        if self._recipe.pools_prompt or not prompt:
            return 0
        ids = self._backend.encode(prompt).ids
        return len(ids) - (ids[-1] in self._special_ids)

    def _leading_ids(self, texts: list[str], limit: int) -> list[list[int]]:
        reach = (limit + _MARGIN) * _CHARACTERS_PER_TOKEN
        starts = [text[:end] if (end := text.find(" ", reach)) > 0 else text for text in texts]
        ids = self._ids(starts)
        short = [i for i, text in enumerate(texts) if starts[i] is not text and len(ids[i]) <= limit + _MARGIN]
        for index, whole in zip(short, self._ids([texts[index] for index in short]), strict=True):
            ids[index] = whole
        return ids

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids or [self._filler] for encoding in self._backend.encode_batch_fast(texts)]

    def _cut(self, tokens: Ragged, limit: int) -> Ragged:
        """Keep the start of each text, and the special tokens that close it."""
        lengths = np.minimum(tokens.lengths, limit)
        cut = Ragged.from_lengths(tokens.values[spans(tokens.offsets[:-1], lengths)], lengths)
        for back in range(1, self._num_closing + 1):
            cut.values[cut.offsets[1:] - back] = tokens.values[tokens.offsets[1:] - back]
        return cut
