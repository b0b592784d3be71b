"""A run's model as a folder of its own, which sentence-transformers loads."""

import functools
import logging
from dataclasses import replace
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
from ..monitoring.problems import blending, comparison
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
    metric, meta, judge = directory.settings().mining.metric, {}, _Judge(directory)

    def copy_model(step: int | None) -> RunModel:
        model = model_of(directory, step, last)
        model.folder.verify().copy_to(folder)
        return model

    with new_folder(out, meta, model_of(directory, step, last).folder.size, last=MODULES_FILE) as folder:
        model = directory.patiently(lambda: copy_model(step))  # a live run may prune it meanwhile
        (score, distribution), baseline = judge(model, folder), judge.baseline()
        if step is None and not last and judge.is_start_better_than(score):
            for name in model.folder.files:
                (folder / name).unlink()
            score, distribution = judge(model := copy_model(0), folder)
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


class _Judge:
    """Models' scores as they will be served. What the inferencer has not measured yet is measured now."""

    def __init__(self, run: Run) -> None:
        self._run, self._settings, self._history = run, run.settings(), History(run)
        self._state, self._on_dev = self._history.state(), functools.cache(self._measure)

    def __call__(self, model: RunModel, folder: Path) -> tuple[Score, Distribution]:
        known, score = self._history.details([model.digest]).get(model.digest, {}), model.score
        result = self._state.all_results.get(model.digest)
        # Of step 0, only the order of the first hits may be exact.
        if (
            model.step
            and score
            and not score.approximate
            and result
            and score == result.score
            and "distribution" in known
        ):
            return score, Distribution(**known["distribution"])

        from ...inferencer.scoring.evaluate import as_served

        is_cut = model.step and Prepared.open(self._run, verify=False).is_cut()
        cut = self._on_dev(folder, self._settings.train.max_tokens) if is_cut else None
        score, pool = as_served(self._on_dev(folder if model.step else self._run.part("model")), cut, self._settings)
        return replace(score, blend=model.score and model.score.blend), Distribution.of(pool)

    def baseline(self) -> Score | None:
        if self._state.baseline or self._state.original == "unknown":
            return self._state.baseline
        start = self._run.part("original" if self._state.original == "apart" else "model")
        return Score(self._on_dev(start).metrics, approximate=False)

    def is_start_better_than(self, score: Score) -> bool:
        """In a run that has not finished, step 0 may be waiting for its turn to be scored."""
        baseline, metric = self._state.original == "step 0" and self.baseline(), self._settings.mining.metric
        return bool(baseline and baseline.metrics[metric] > score.metrics[metric])

    def _measure(self, model: Path, max_tokens: int | None = None) -> Scored:
        from ...inferencer.scoring.evaluate import rank

        data, settings = Prepared.open(self._run, verify=False), self._settings
        encoder = open_encoder(ModelSettings(name=str(model))).cut_at(max_tokens)
        ranking = rank(encoder, data.dev, data.corpus, settings.mining)
        return score_ranking(ranking, data.dev, data.corpus, settings.data.min_grade)
