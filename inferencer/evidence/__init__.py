"""Sources of evidence that a negative is in truth relevant. `weigh.py` combines them."""
