"""Early stopping."""

from ..shared.run.history import History
from ..shared.schedule import Schedule
from ..shared.settings import Settings


def has_lost_patience(history: History, settings: Settings, adopted_source: int | None) -> bool:
    """With a lag, only the scores before the adopted generation's count: those are certain to be in by now."""
    schedule = Schedule.of(settings)
    end = schedule.steps if schedule.lag is None else adopted_source or 0
    scored = (event for step, event in history.scores().items() if schedule.warm_start <= step < end)
    scores = [event["metrics"][settings.mining.metric] for event in scored]
    return bool(scores) and len(scores) - 1 - scores.index(max(scores)) >= (settings.train.patience or len(scores))
