"""Texts to token ids: the same ids as the model's tokenizer gives, without tokenising what would be cut off."""

from typing import Any

import numpy as np
import tokenizers
from tokenizers import normalizers

from ..errors import UserError
from ..storage.ragged import Ragged, spans
from .recipe import Recipe, Role

_CHARACTERS_PER_TOKEN = 6  # a little over what English needs; a text that falls short is tokenised again in full
_MARGIN = 8  # tokens: those just before a cut might have been split another way without it


class Tokenizer:
    def __init__(self, pretrained: Any, recipe: Recipe) -> None:
        self.pretrained, self._recipe = pretrained, recipe
        self.backend = tokenizers.Tokenizer.from_str(pretrained.backend_tokenizer.to_str())
        self.backend.no_padding()
        self.backend.no_truncation()
        if recipe.lower_case:
            own = [self.backend.normalizer] if self.backend.normalizer else []
            self.backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])  # type: ignore
        self.dtype = np.uint16 if self.backend.get_vocab_size() <= 1 << 16 else np.int32
        self._keeps_end = pretrained.truncation_side == "left"
        self._filler = pretrained.pad_token_id or 0
        self._frames = {role: self._measure_frame(role) for role in ("query", "passage")}

    def ids(self, texts: list[str], role: Role, limit: int) -> tuple[Ragged, int]:
        """With the prompt and the special tokens, and at most `limit` each; and the number of texts that were cut."""
        _, closing = self.frame(role, limit)
        whole = Ragged.from_lists(self._ids(texts, role) if self._keeps_end else self._leading_ids(texts, role, limit))
        lengths, starts, ends = np.minimum(whole.lengths, limit), whole.offsets[:-1], whole.offsets[1:]
        cut = Ragged.from_lengths(whole.values[spans(ends - lengths if self._keeps_end else starts, lengths)], lengths)
        if self._keeps_end:
            for place in range(0 if self._recipe.chat else self._special_tokens()[0]):
                cut.values[cut.offsets[:-1] + place] = whole.values[starts + place]
        for back in range(1, closing + 1):
            cut.values[cut.offsets[1:] - back] = whole.values[ends - back]
        return cut, int((whole.lengths > limit).sum())

    def frame(self, role: Role, limit: int) -> tuple[int, int]:
        """How many tokens stand before every text, and how many after it."""
        if sum(self._frames[role]) >= limit:
            raise UserError(f"model.{role}_tokens leaves no room after the prompt and the special tokens. Raise it.")
        return self._frames[role]

    def prompt_length(self, role: Role) -> int:
        """Leading tokens that pooling skips."""
        prompt = self._recipe.prompt(role)
        if self._recipe.pools_prompt or not prompt or self._recipe.chat:
            return 0
        ids = self.backend.encode(prompt).ids
        return len(ids) - (ids[-1] in self.pretrained.all_special_ids)

    def _measure_frame(self, role: Role) -> tuple[int, int]:
        if self._recipe.chat:
            one, other = self._ids(["a", "1 2 3 4"], role)
            return _num_alike(one, other), _num_alike(one[::-1], other[::-1])
        (opening, closing), prompt = self._special_tokens(), self._recipe.prompt(role)
        return len(self.backend.encode(prompt.rstrip()).ids) - closing if prompt else opening, closing

    def _special_tokens(self) -> tuple[int, int]:
        is_special = self.backend.encode("a").special_tokens_mask
        return is_special.index(0), is_special[::-1].index(0)

    def _leading_ids(self, texts: list[str], role: Role, limit: int) -> list[list[int]]:
        reach = (limit + _MARGIN) * _CHARACTERS_PER_TOKEN
        starts = [text[:end] if (end := text.find(" ", reach)) > 0 else text for text in texts]
        ids = self._ids(starts, role)
        short = [i for i, text in enumerate(texts) if starts[i] is not text and len(ids[i]) <= limit + _MARGIN]
        for index, whole in zip(short, self._ids([texts[index] for index in short], role), strict=True):
            ids[index] = whole
        return ids

    def _ids(self, texts: list[str], role: Role) -> list[list[int]]:
        chat, prompt = self._recipe.chat, self._recipe.prompt(role)
        if chat and texts:
            options = {"task": "query" if role == "query" else "document"} | chat.options
            texts = self.pretrained.apply_chat_template(
                [chat.messages(prompt, text) for text in texts], tokenize=False, **options
            )
        elif prompt:
            texts = [prompt + text for text in texts]
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=not chat)
        return [encoding.ids or [self._filler] for encoding in encodings]


def _num_alike(one: list[int], other: list[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))
