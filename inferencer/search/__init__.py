"""Exact top-k search over a corpus of any size, and the arithmetic to encode it in."""
