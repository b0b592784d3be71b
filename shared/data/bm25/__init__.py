"""BM25, for the warm start and as a baseline."""
