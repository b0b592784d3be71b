"""Models as files, in the sentence-transformers layout."""
