"""`ance run`: both services as supervised processes."""
