"""What a model is worth on judged queries, and which blend of it is best."""
