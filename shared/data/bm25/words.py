"""What BM25 takes for the words of a text."""

import re

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: words are not set apart, so these are indexed as pairs of characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")

WORD = re.compile("[\\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]+")  # with marks


def spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED_RUN.sub(_character_pairs, text)


def _character_pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join(run[start : start + 2] for start in range(max(1, len(run) - 1)))} "
