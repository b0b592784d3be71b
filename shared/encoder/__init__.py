"""The one encoder: its saved form, its tokenizer and its ways of running."""
