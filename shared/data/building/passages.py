"""The corpus as it is read. Passages stream to disk; only their ids and a hash of each text stay in memory."""

import contextlib
from array import array
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from ...errors import UserError
from ...storage.ragged import RaggedWriter, Strings, save_array
from ..notes import Notes, brief
from ..readers.table import BadRecord

_BUFFER = 4096


class Passages:
    def __init__(self, folder: Path, notes: Notes) -> None:
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.originals = array("i")
        self.may_be_quoted = True  # whether examples may name a passage by its text without its title
        self._folder, self._notes = folder, notes
        self._row_of_text: dict[int, int] = {}
        self._row_of_untitled: dict[int, int] = {}
        self._title_lengths = array("i")
        self._corpus_size = 0  # passages that came from a corpus, and not from within examples
        self._pending: list[tuple[str, str, str]] = []
        self._open = contextlib.ExitStack()
        writers = (RaggedWriter(folder, f"corpus.{name}", np.uint8) for name in ("ids", "texts", "images"))
        self._writers = [self._open.enter_context(contextlib.closing(writer)) for writer in writers]

    def in_corpus(self, passage: str | None) -> bool:
        """None asks whether the corpus has any."""
        return (0 if passage is None else self.rows.get(passage, self._corpus_size)) < self._corpus_size

    def row_of_text(self, text: str) -> int | None:
        return self._row_of_text.get(hash_of(text))

    def add(self, passage: str | None, text: str, untitled: str, image: str) -> None:
        """From a corpus. Examples may quote it `untitled`."""
        key = hash_of(text)
        passage = passage or made_up_id("p", key)
        if passage in self.rows:
            self._notes.add("repeated passages, merged", passage)
        self._add(passage, text, key, image)
        self._corpus_size = len(self.ids)
        if untitled != text:
            self._title_lengths[self.rows[passage]] = len(text) - len(untitled)
            if self.may_be_quoted:
                self._row_of_untitled.setdefault(hash_of(untitled), self.rows[passage])

    def find_or_add(self, passage: str | None, text: str) -> str:
        """From within an example. Returns its id: the corpus's own, if the corpus has it."""
        if passage and self.in_corpus(passage):
            return passage
        key = hash_of(text)
        if not passage and (row := self._row_of_text.get(key, self._row_of_untitled.get(key))) is not None:
            return self.ids[row]
        passage = passage or made_up_id("p", key)
        if self._corpus_size and passage not in self.rows:
            self._notes.add("passages of examples that the corpus lacks, added", text)
        self._add(passage, text, key)
        return passage

    def finish(self) -> None:
        self._flush()
        self.close()
        if not self.rows:
            raise UserError(
                "The data has no passages. Check that its files are not empty, or name a corpus with --corpus."
            )
        save_array(self._folder, "corpus.originals", np.frombuffer(self.originals, np.int32))
        self._notes.add("passages with the text of another", count=len(self.rows) - len(self._row_of_text))

    def texts_of(self, row: int) -> tuple[str, str, str]:
        """Once finished: the whole, the title and the rest."""
        whole = self._written[row]
        return whole, whole[: self._title_lengths[row]], whole[self._title_lengths[row] :]

    def close(self) -> None:
        self._open.close()

    @cached_property
    def _written(self) -> Strings:
        return Strings.load(self._folder, "corpus.texts")

    def _add(self, passage: str, text: str, key: int, image: str = "") -> None:
        if passage in self.rows:
            if self.originals[self.rows[passage]] != self._row_of_text.get(key):
                raise BadRecord(
                    f"the passage id {brief(passage)!r} already stands for another text. Give each its own id"
                )
            return
        row = self.rows[passage] = len(self.ids)
        self.ids.append(passage)
        self.originals.append(self._row_of_text.setdefault(key, row))
        self._title_lengths.append(0)
        if not text:
            self._notes.add("empty passages", passage)
        self._pending.append((passage, text, image))
        if len(self._pending) >= _BUFFER:
            self._flush()

    def _flush(self) -> None:
        for column, writer in enumerate(self._writers):
            writer.append(Strings.of(row[column] for row in self._pending))
        self._pending.clear()


def hash_of(text: str) -> int:
    return xxhash.xxh3_128_intdigest(text.encode(errors="replace"))


def made_up_id(prefix: str, key: int) -> str:
    """From the text, so that it is the same in every run and in whatever order the records come."""
    return f"{prefix}-{key >> 64:016x}"
