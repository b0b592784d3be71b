"""Drawing the next batch while a GPU works on this one."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from .batch import Batch


class Prefetcher:
    def __init__(self, is_worth_it: bool) -> None:
        """It is not on a CPU, whose cores all train."""
        self._thread = ThreadPoolExecutor(1) if is_worth_it else None

    def __call__(self, draw: Callable[[int], Batch], steps: range) -> Iterator[Batch]:
        """In order, and none beyond `steps`: after those the drawing state may be saved, or the generation change."""
        return self._thread.map(draw, steps) if self._thread else map(draw, steps)
