"""trec_eval's measures, the pooled AUC, and thresholds."""
