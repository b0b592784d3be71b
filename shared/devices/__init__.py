"""The processes, cores and GPUs that work runs on."""
