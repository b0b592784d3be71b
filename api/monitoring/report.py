"""Everything that a report shows, as plain data of bounded size. It only reads, so it never disturbs a run."""

from array import array
from pathlib import Path
from typing import Any

import numpy as np

from ...shared.data.ranking import NOTHING
from ...shared.metrics.distribution import Distribution
from ...shared.run import policy
from ...shared.run.directory import Run
from ...shared.run.generation import Generation
from ...shared.run.history import History
from ...shared.run.prepared import Prepared
from ...shared.run.state import RunState
from ...shared.storage.events import EventReader
from .status import StatusReader

MAX_POINTS = 600
_MAX_TEXT = 400
_STEP_FIELDS = ("step", "time", "loss", "grad_norm", "staleness", "seconds")


def report(run: str | Path) -> dict[str, Any]:
    """The data behind `ance report`."""
    return ReportReader(Run(run)).read()


class ReportReader:
    """For reading again and again: it keeps its place in the logs."""

    def __init__(self, run: Run) -> None:
        self._run, self._status, self._history = run, StatusReader(run), History(run)
        self._step_log, self._trainer_log = EventReader(run.log("steps")), EventReader(run.log("trainer"))
        self._steps = array("d")
        self._events: list[dict[str, Any]] = []

    def read(self) -> dict[str, Any]:
        found = {"name": self._run.root.name, "status": self._status.read(), "steps": {}, "timeline": [], "probes": []}
        found |= {"generations": [], "distribution": None, "examples": [], "lasting": []}
        return found | self._run.patiently(self._prepared) if self._run.is_prepared else found

    def _prepared(self) -> dict[str, Any]:
        for event in self._step_log.read():
            if event["event"] == "step":
                self._steps.extend(np.nan if event[name] is None else event[name] for name in _STEP_FIELDS)
        self._events += self._trainer_log.read()
        steps = np.array(self._steps).reshape(-1, len(_STEP_FIELDS))
        data, state = Prepared.open(self._run, verify=False), self._history.state()
        best = policy.best(state)
        details = self._history.details({*state.lineage, *([best.source_digest] if best else [])})
        shown = details.get(best.source_digest, {}).get("distribution") if best else None
        by_step = {step: details.get(own.source_digest, {}) for step, own in state.results.items()}
        mined = {step: found for step, found in by_step.items() if "hardness" in found}
        probes = {event["step"]: event["negatives"] for event in self._events if event["event"] == "probed"}
        return {
            "steps": _curves(steps),
            "timeline": self._timeline(steps, state),
            "probes": [{"step": step, **probes[step]} for step in _some(sorted(probes), MAX_POINTS)],
            "generations": [
                {"step": step}
                | {key: value for key, value in mined[step].items() if key not in ("distribution", "examples")}
                for step in _some(list(mined), MAX_POINTS)
            ],
            "distribution": best
            and shown
            and shown | {"step": best.source_step, "threshold": Distribution.load(shown).threshold()},
            "examples": _examples(data, {step: mined[step]["examples"] for step in _some(list(mined), 3)}),
            "lasting": self._lasting_suspects(data, len(mined)),
        }

    def _timeline(self, steps: np.ndarray, state: RunState) -> list[tuple[str, float, float]]:
        """What each service did, with its start and its end in seconds since the first."""
        spans = []
        if len(steps):
            begins, ends = steps[:, 1] - steps[:, 5], steps[:, 1]
            breaks = np.flatnonzero(begins[1:] - ends[:-1] > max(0.2, np.ptp(ends) / 2000))
            spans += [
                ("training", begins[first], ends[last])
                for first, last in zip([0, *(breaks + 1)], [*breaks, -1], strict=True)
            ]
        timed = [("waiting", event) for event in self._events if event["event"] == "waited"]
        timed += [("mining" if own.generation else "scoring", vars(own)) for own in state.all_results.values()]
        spans += [(what, event["began"], event["began"] + event["seconds"]) for what, event in _some(timed, 4000)]
        zero = min((span[1] for span in spans), default=0)
        return [(what, round(begin - zero, 2), round(end - zero, 2)) for what, begin, end in spans]

    def _lasting_suspects(self, data: Prepared, num_generations: int) -> list[dict[str, Any]]:
        """Passages that every generation has down-weighted, each with the queries that it was doubted for."""
        if not (published := self._history.newest_generation()):
            return []
        newest = Generation.load(published)
        queries, ranks = np.nonzero(newest.arrays["doubts"] >= min(255, max(2, num_generations)))
        rows = newest.ranking.rows[queries, ranks]
        passages, counts = np.unique(rows, return_counts=True)
        return [
            {
                "passage": _cut(data.corpus.texts[row]),
                "count": int(count),
                "queries": [_cut(data.train.texts[query]) for query in queries[rows == row][:3]],
            }
            for count, row in sorted(zip(counts, passages, strict=True), reverse=True)[:8]
        ]


def _curves(steps: np.ndarray) -> dict[str, list[float | None]]:
    """Means over windows of steps, with the loss's extremes. A step that was taken again counts as last taken."""
    if not len(steps):
        return {}
    later = np.append(np.minimum.accumulate(steps[::-1, 0])[::-1][1:], np.inf)
    steps = steps[steps[:, 0] < later]
    size = max(min(5, len(steps) // 20 + 1), -(-len(steps) // MAX_POINTS))
    padded = np.pad(steps, ((0, -len(steps) % size), (0, 0)), constant_values=np.nan)
    step, _, loss, norm, staleness, _ = np.ma.masked_invalid(padded.reshape(-1, size, steps.shape[1])).transpose(
        2, 0, 1
    )
    curves = {
        "step": step.max(1),
        "loss": loss.mean(1),
        "lowest": loss.min(1),
        "highest": loss.max(1),
        "swing": loss.std(1),
    }
    curves |= {"grad_norm": norm.mean(1), "staleness": staleness.max(1)}
    return {name: values.round(5).tolist() for name, values in curves.items()}


def _examples(data: Prepared, by_step: dict[int, dict[str, Any]]) -> list[dict[str, Any]]:
    def negatives(rows: list[int], weights: list[float]) -> list[dict[str, Any]]:
        return [
            {"text": _cut(data.corpus.texts[row]), "weight": weight}
            for row, weight in zip(rows, weights, strict=True)
            if row != NOTHING
        ]

    return [
        {
            "query": _cut(data.train.texts[int(query)]),
            "positive": _cut(data.corpus.texts[data.train.positives.row(int(query))[0]]),
            "negatives": {step: negatives(*found[query]) for step, found in by_step.items() if query in found},
        }
        for query in (by_step[max(by_step)] if by_step else ())
    ]


def _some(items: list[Any], most: int) -> list[Any]:
    """Evenly spaced, with the first and the last."""
    return [
        items[place] for place in np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))
    ]


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"
