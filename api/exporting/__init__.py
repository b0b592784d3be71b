"""`ance export`."""
