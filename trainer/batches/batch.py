"""What one step trains on. Whatever a loss needs beside the vectors belongs here."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Batch:
    queries: np.ndarray  # [B] rows of the training split
    passages: np.ndarray  # [P] rows of the corpus, each text once
    positives: np.ndarray  # [B] places in `passages`
    weights: np.ndarray  # [B, P] how far each passage counts as each query's negative; 0 masks it
