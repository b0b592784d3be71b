"""One small reader for each format. All give tables, and none knows what a column means."""
