"""The mining service. Start reading at `loop.py`."""
