"""A run's model as a folder of its own, which sentence-transformers loads."""

import logging
from pathlib import Path

from ...shared.errors import UserError
from ...shared.metrics.calibration import Calibration
from ...shared.model.saved.layout import MODULES_FILE, shorten
from ...shared.run.directory import Run
from ...shared.run.models import RunModel, model_of, open_encoder
from ...shared.settings.schema import ModelSettings
from ...shared.storage.outputs import new_folder
from ..monitoring.problems import blending, comparison
from .model_card import model_card
from .scores import Scores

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
    metric, meta, scores = directory.settings().mining.metric, {}, Scores(directory)

    def copy_model(step: int | None) -> RunModel:
        model = model_of(directory, step, last)
        model.folder.verify().copy_to(folder)
        return model

    with new_folder(out, meta, model_of(directory, step, last).folder.size, last=MODULES_FILE) as folder:
        model = directory.patiently(lambda: copy_model(step))  # a live run may prune it meanwhile
        (score, distribution), baseline = scores.of(model, folder), scores.baseline()
        if step is None and not last and scores.is_start_better_than(score):
            for name in model.folder.files:
                (folder / name).unlink()
            score, distribution = scores.of(model := copy_model(0), folder)
        if score.max_tokens:
            shorten(folder, score.max_tokens)
        Calibration.fit(distribution, precision).save(folder)
        (folder / "README.md").write_text(model_card(directory, model.step, score, baseline), encoding="utf-8")
        if index:
            from ...inferencer.search.saved_index import write_index

            write_index(folder / "index", open_encoder(ModelSettings(name=str(folder))), directory.part("texts"))
        meta["step"] = model.step
    logger.info("Exported %s", comparison(model.step, score.metrics, baseline and baseline.metrics, metric))
    if score.blend:
        logger.info("%s", blending(score.blend))
    if score.max_tokens:
        logger.info(
            "It reads %d tokens of a text, since dev scores higher at that than at its own length.", score.max_tokens
        )
    return out
