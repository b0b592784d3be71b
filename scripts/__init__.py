"""The `ance` command line."""
