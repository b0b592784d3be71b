"""BM25 on tantivy, for a large corpus. Its index is on disk, and a search skips what cannot reach the top."""

from pathlib import Path

import numpy as np
import tantivy
from tantivy import Filter, Occur, Query

from ..store import Corpus
from .engine import Found, Progress, among_hits
from .words import WORD, spaced

_HEAP = 1 << 30  # bytes, for one segment


class Tantivy:
    def __init__(self, corpus: Corpus, folder: Path, on_progress: Progress) -> None:
        words = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(WORD.pattern)).filter(Filter.lowercase())
        self._analyzer = words.filter(Filter.stopword("english")).filter(Filter.stemmer("english")).build()
        fields = tantivy.SchemaBuilder().add_unsigned_field("row", fast=True)
        self._schema = fields.add_text_field("text", tokenizer_name="words", index_option="freq").build()
        index = tantivy.Index(self._schema, str(folder))
        index.register_tokenizer("words", self._analyzer)
        writer = index.writer(_HEAP, num_threads=1)  # more would shuffle the rows, and ties would fall differently
        for row, text in enumerate(corpus.texts):
            document = tantivy.Document()
            document.add_text("text", spaced(text))
            document.add_unsigned("row", row)
            writer.add_document(document)
            if not row % 10_000:
                on_progress("indexing for BM25", row / len(corpus))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def __call__(self, text: str, count: int, positives: np.ndarray) -> Found:
        terms = (Query.term_query(self._schema, "text", term, "freq") for term in self._analyzer.analyze(spaced(text)))
        hits = self._searcher.search(
            Query.boolean_query([(Occur.Should, term) for term in terms]), count, count=False
        ).hits
        rows = np.array(self._searcher.fast_field_values("row", [address for _, address in hits]), int)
        return among_hits(rows, np.array([score for score, _ in hits], np.float32), positives)
