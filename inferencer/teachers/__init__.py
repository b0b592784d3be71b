"""Evidence that a negative is in truth relevant. `weigh.py` turns it into weights."""
