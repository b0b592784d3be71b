"""How much disk a run takes."""

from ..storage.publish import Published
from .directory import Run
from .history import History
from .schedule import Schedule


def peak_bytes(schedule: Schedule, model: int, generation: int) -> int:
    """Beside `data/`. A checkpoint is three times its model, and up to four models stand in `best/`."""
    num_kept = min(schedule.most_kept, schedule.steps // schedule.every + 2)
    return num_kept * (3 * model + generation) + 4 * model + 3 * generation


def bytes_to_finish(run: Run) -> int:
    history = History(run)
    checkpoints, generations, best = (
        [own.size for own in folders.list().readable.values()]
        for folders in (history.checkpoints, history.negatives, history.best)
    )
    model, bm25 = (Published.open(run.part(name)).size for name in ("model", "bm25"))
    peak = peak_bytes(Schedule.of(run.settings()), model, max([bm25, *generations]))
    return peak - sum(checkpoints + generations + best)
