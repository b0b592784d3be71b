"""What a step costs on this device, from a few real ones."""

import resource
import sys
import timeit

import numpy as np
import torch

from ..shared.data.store import Tokens
from ..shared.devices.ranks import Ranks
from ..shared.model.encoder import Encoder
from ..shared.settings.schema import Settings
from .batches.batch import Batch
from .step import Learner


def step_cost(encoder: Encoder, sample: Tokens, count: int, settings: Settings) -> tuple[float, int]:
    """Seconds for a step of `count` passages, and the most memory that has been held. It changes the weights."""
    learner = Learner(encoder, sample, settings, Ranks(encoder.device))
    size, rng = settings.train.queries_a_step, np.random.default_rng(0)
    queries, passages = rng.integers(len(sample.train), size=size), rng.integers(len(sample.passages), size=count)
    batch = Batch(queries, passages, np.zeros(size, int), np.tile(np.arange(count) > 0, (size, 1)).astype(np.float32))
    seconds = min(timeit.repeat(lambda: learner.learn(batch, 0).tolist(), number=1, repeat=3))
    if encoder.device.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated()
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
