"""Every setting: the schema, where values come from, and the automatic choices."""
