"""The run directory: the only thing that the two services share."""
