"""A report's curves as TensorBoard events."""

from pathlib import Path

from ...shared.errors import UserError
from .charts import Report

_SUFFIX = ".ance"


def write_events(folder: Path, run: Report) -> None:
    """In place of those written before, so that a step that was rolled back does not show twice."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("--tensorboard needs the extra [tensorboard]. Install it.") from None
    for old in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
        old.unlink()
    with SummaryWriter(str(folder), filename_suffix=_SUFFIX) as writer:
        for name in ("loss", "grad_norm", "staleness") if run["steps"] else ():
            for step, value in zip(run["steps"]["step"], run["steps"][name], strict=True):
                if value is not None:
                    writer.add_scalar(f"train/{name}", value, int(step))
        for refresh in run["status"]["refreshes"]:
            for name, value in (refresh["metrics"] or {}).items():
                writer.add_scalar(f"dev/{name}", value, refresh["source_step"])
        for generation in run["generations"]:
            for name in ("outranked", "turnover", "down_weighted", "reprieved"):
                if generation.get(name) is not None:
                    writer.add_scalar(f"negatives/{name}", generation[name], generation["step"])
