"""From the files that users have to the memory-mapped store."""
