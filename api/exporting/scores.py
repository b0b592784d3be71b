"""Models' scores as they will be served. What the inferencer has not measured yet is measured now."""

import functools
from dataclasses import replace
from pathlib import Path

from ...shared.metrics.distribution import Distribution
from ...shared.metrics.measures import Scored, score_ranking
from ...shared.run.directory import Run
from ...shared.run.history import History
from ...shared.run.models import RunModel, open_encoder
from ...shared.run.prepared import Prepared
from ...shared.run.state import Score
from ...shared.settings.schema import ModelSettings


class Scores:
    def __init__(self, run: Run) -> None:
        self._run, self._settings, self._history = run, run.settings(), History(run)
        self._state, self._on_dev = self._history.state(), functools.cache(self._measure)

    def of(self, model: RunModel, folder: Path) -> tuple[Score, Distribution]:
        known, score = self._history.details([model.digest]).get(model.digest, {}), model.score
        result = self._state.all_results.get(model.digest)
        is_measured = score and not score.approximate and result and score == result.score and "distribution" in known
        if score and is_measured and model.step:  # of step 0, only the order of the first hits may be exact
            return score, Distribution.load(known["distribution"])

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
