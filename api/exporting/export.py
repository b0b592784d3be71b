"""A run's model as a folder of its own, which sentence-transformers loads."""

import logging
from pathlib import Path

from ...shared.errors import UserError
from ...shared.metrics.calibration import Calibration, Distribution
from ...shared.metrics.measures import Scored, score_ranking
from ...shared.model.saved.layout import MODULES_FILE, shorten
from ...shared.run.directory import Run
from ...shared.run.history import History
from ...shared.run.models import RunModel, model_of, open_encoder
from ...shared.run.prepared import Prepared
from ...shared.run.state import Score
from ...shared.settings.schema import ModelSettings
from ...shared.storage.outputs import new_folder
from ..monitoring.problems import comparison
from .model_card import model_card

logger = logging.getLogger(__name__)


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
    if step is not None and last:
        raise UserError("Give --step or --last, not both.")
    directory, out = Run(run), Path(out).expanduser().resolve()
    metric, meta = directory.settings().mining.metric, {}

    def copy_model() -> RunModel:
        model = model_of(directory, step, last)
        model.folder.verify().copy_to(folder)
        return model

    with new_folder(out, meta, model_of(directory, step, last).folder.size, last=MODULES_FILE) as folder:
        model = directory.patiently(copy_model)  # a live run may prune it meanwhile
        score, distribution, baseline = _scores(directory, model, folder)
        if score.max_tokens:
            shorten(folder, score.max_tokens)
        Calibration.fit(distribution, precision).save(folder)
        (folder / "README.md").write_text(model_card(directory, model.step, score, baseline), encoding="utf-8")
        if index:
            from ...inferencer.search.saved_index import write_index

            write_index(folder / "index", open_encoder(ModelSettings(name=str(folder))), directory.part("texts"))
        meta["step"] = model.step
    logger.info("Exported %s", comparison(model.step, score.metrics, baseline and baseline.metrics, metric))
    if score.max_tokens:
        logger.info(
            "It reads %d tokens of a text, since dev scores higher at that than at its own length.", score.max_tokens
        )
    return out


def _scores(run: Run, model: RunModel, folder: Path) -> tuple[Score, Distribution, Score | None]:
    """The model's as it will be served, and the baseline. Whichever the inferencer has not measured yet is now."""
    history, settings = History(run), run.settings()
    state = history.state()
    known, score, baseline = history.details(state).get(model.step, {}), model.score, state.baseline
    if score and not score.approximate and score == state.score(model.step) and "distribution" in known:
        distribution = Distribution(**known["distribution"])
    else:
        from ...inferencer.evaluate import as_served

        is_cut = model.step and Prepared.open(run, verify=False).is_cut()
        cut = _on_dev(run, folder, settings.train.max_tokens) if is_cut else None
        score, pool = as_served(_on_dev(run, folder), cut, settings)
        distribution = Distribution.of(pool)
    if not baseline and state.original != "unknown":
        start = run.part("original" if state.original == "apart" else "model")
        baseline = Score(_on_dev(run, start).metrics, approximate=False)
    return score, distribution, baseline


def _on_dev(run: Run, model: Path, max_tokens: int | None = None) -> Scored:
    from ...inferencer.evaluate import rank

    data, settings = Prepared.open(run, verify=False), run.settings()
    ranking = rank(
        open_encoder(ModelSettings(name=str(model))).cut_at(max_tokens), data.dev, data.corpus, settings.mining
    )
    return score_ranking(ranking, data.dev, data.corpus, settings.data.min_grade)
