"""How much disk a run takes."""

from ..run.directory import Run
from ..run.history import History
from ..run.schedule import Schedule
from ..storage.publish import Published


def peak_bytes(schedule: Schedule, model: int, generation: int) -> int:
    """Beside `data/`. A checkpoint is three times its model, and up to six models stand in `best/` and `work/`."""
    num_kept = min(schedule.most_kept, schedule.steps // schedule.every + 2)
    return num_kept * (3 * model + generation) + 6 * model + 3 * generation


def bytes_to_finish(run: Run) -> int:
    history = History(run)
    checkpoints, generations, best = (
        [own.size for own in folders.list().readable.values()]
        for folders in (history.checkpoints, history.negatives, history.best)
    )
    model, bm25 = (Published.open(run.part(name)).size for name in ("model", "bm25"))
    peak = peak_bytes(Schedule.of(run.settings()), model, max([bm25, *generations]))
    return peak - sum(checkpoints + generations + best)
