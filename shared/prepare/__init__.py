"""From a request to a prepared run."""
