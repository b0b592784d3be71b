"""A run's model as a folder of its own, which sentence-transformers loads."""

from pathlib import Path

from ..shared.calibration import Calibration, Distribution
from ..shared.data.store import Dataset
from ..shared.errors import UserError
from ..shared.metrics import pool_of
from ..shared.run.directory import Run
from ..shared.run.history import History
from ..shared.run.publish import publish
from ..shared.settings import ModelSettings, Settings
from .evaluation import rank
from .inputs import model_of, open_encoder
from .model_card import model_card


def export(
    run: str | Path,
    out: str | Path,
    *,
    step: int | None = None,
    last: bool = False,
    index: bool = False,
    precision: float | None = None,
) -> Path:
    """Export the best model, or the one at `step`, or the `last`; with an `index` of the run's corpus if asked.

    Its threshold has the best F1 on the dev queries, or is the lowest that reaches `precision` there.
    """
    if precision is not None and not 0 < precision <= 1:
        raise UserError(f"A precision of {precision} is not possible. Give a share, such as 0.9.")
    directory, out = Run(run), Path(out).expanduser().resolve()
    if step is not None and last:
        raise UserError("Give --step or --last, not both.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists. Choose a new folder, or remove that one.")
    size = directory.patiently(lambda: model_of(directory, step, last).size) if directory.settings() else 0
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another path.") from None
    meta = {}
    with publish(out, meta, size) as folder:

        def copy() -> None:
            model = model_of(directory, step, last)
            model.copy_to(folder)
            meta["step"] = model.meta.get("step", model.meta.get("source_step"))

        directory.patiently(copy)
        Calibration.fit(_dev_distribution(directory, meta["step"], folder), precision).save(folder)
        (folder / "README.md").write_text(model_card(directory, meta["step"]), encoding="utf-8")
        if index:
            from ..inferencer.saved_index import write_index
            from ..shared.encoder.encoding import Encoding

            write_index(
                folder / "index", Encoding(open_encoder(ModelSettings(name=str(folder)))), directory.part("texts")
            )
    return out


def _dev_distribution(run: Run, step: int, model: Path) -> Distribution:
    """The inferencer's own, if it came from the plain path, as that of a finished run's best model does."""
    known = History(run).details().get(step)
    if known and not known["approximate"]:
        return Distribution(**known["distribution"])
    dataset = Dataset.load(run.part("texts"))
    return Distribution.of(
        pool_of(rank(Settings(model=ModelSettings(name=str(model))), dataset, "dev"), dataset.split("dev"))
    )
