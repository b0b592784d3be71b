"""One small reader for each format, and the step that gives every column its role."""
