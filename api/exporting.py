"""A run's model as a folder of its own, which sentence-transformers loads."""

from pathlib import Path

from ..shared.calibration import Calibration, Distribution
from ..shared.data.store import Dataset
from ..shared.errors import UserError
from ..shared.metrics import score_ranking
from ..shared.run.directory import Run
from ..shared.run.history import History
from ..shared.run.publish import Published, publish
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
    directory.settings()
    directory.patiently(lambda: _export(directory, model_of(directory, step, last), out, index, precision))
    return out


def _export(run: Run, model: Published, out: Path, with_index: bool, precision: float | None) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another path.") from None
    step = model.meta["step"] if "step" in model.meta else model.meta["source_step"]
    with publish(out, {"step": step}, model.size) as folder:
        model.copy_to(folder)
        Calibration.fit(_dev_distribution(run, step, folder), precision).save(folder)
        (folder / "README.md").write_text(model_card(run, step), encoding="utf-8")
        if with_index:
            from ..inferencer.saved_index import write_index
            from ..shared.encoder.encoding import Encoding

            write_index(folder / "index", Encoding(open_encoder(ModelSettings(name=str(folder)))), run.part("texts"))


def _dev_distribution(run: Run, step: int, model: Path) -> Distribution:
    """The inferencer's own, if it came from the plain path, as that of a finished run's best model does."""
    known = History(run).details().get(step)
    if known and not known["approximate"]:
        return Distribution(**known["distribution"])
    dataset = Dataset.load(run.part("texts"))
    ranking = rank(Settings(model=ModelSettings(name=str(model))), dataset, "dev")
    return Distribution.of(
        score_ranking(ranking, dataset.split("dev"), dataset.corpus, run.settings().data.min_grade).pool
    )
