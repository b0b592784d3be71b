"""The training service. Start reading at `loop.py`."""
