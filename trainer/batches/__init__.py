"""Which queries go together, and which negatives they draw."""
