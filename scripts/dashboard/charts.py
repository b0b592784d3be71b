"""The report's charts, as Plotly figures. Several runs are laid over each other; the rest is about the first."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Report = dict[str, Any]
Trace = dict[str, Any]

BLUE, ORANGE, GREEN, GREY = "#2563eb", "#ea580c", "#059669", "#94a3b8"
_RUN_COLOURS = (BLUE, ORANGE, GREEN, "#9333ea", "#db2777", "#ca8a04", "#0891b2")
_MAX_MARKS = 200


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    data: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)
    is_wide: bool = False


def sections(runs: list[Report]) -> dict[str, list[Chart]]:
    found = {
        "Training": _training(runs),
        "Are the negatives hard and fresh?": _negatives(runs),
        "Can one threshold cut the scores?": _scores(runs),
        "False negatives": _false_negatives(runs),
    }
    drawn = {
        title: [chart for chart in charts if any(trace["x"] for trace in chart.data)] for title, charts in found.items()
    }
    return {title: charts for title, charts in drawn.items() if charts}


def _training(runs: list[Report]) -> list[Chart]:
    main = runs[0]
    status, steps, metric = main["status"], main["steps"], main["status"]["metric"]
    adopted = [refresh["adopted_at_step"] for refresh in status["refreshes"] if refresh["adopted_at_step"] is not None]
    marks = [_rule("x", step, 0.35) for step in adopted[:: len(adopted) // _MAX_MARKS + 1]]
    by_step = _axes("step") | {"shapes": marks}

    def dev(name: str) -> list[Trace]:
        traces = _overlaid(
            runs,
            lambda run: _columns(
                [row for row in run["status"]["refreshes"] if row["metrics"]],
                "source_step",
                lambda row: row["metrics"][name],
            ),
            True,
        )
        baseline = status["baseline"] and status["baseline"]["metrics"]
        for label, metrics, dash in (("BM25", status["bm25"], "dash"), ("starting model", baseline, "dot")):
            if metrics and traces[0]["x"]:
                traces.append(_line(label, [0, max(traces[0]["x"])], [metrics[name]] * 2, GREY, dash=dash))
        return traces

    def curve(name: str) -> list[Trace]:
        return _overlaid(runs, lambda run: (run["steps"].get("step", []), run["steps"].get(name, [])))

    band = [
        _line("", steps.get("step", []), steps.get(name, []), "rgba(0,0,0,0)")
        | {"showlegend": False, "hoverinfo": "skip"}
        for name in ("lowest", "highest")
    ]
    band[1] |= {"fill": "tonexty", "fillcolor": "rgba(37,99,235,.13)"}
    return [
        Chart(
            f"Dev {metric}",
            "Step 0 and the final scores are as served; the others may come from the mining vectors.",
            dev(metric),
            by_step,
        ),
        Chart(
            "Loss",
            "Mean and range. Upright lines mark where a new generation was adopted.",
            band * (len(runs) == 1) + curve("loss"),
            by_step,
        ),
        *(Chart(f"Dev {name}", "", dev(name), by_step) for name in ("R@100", "AUC") if name != metric),
        Chart("Gradient norm", "Before clipping.", curve("grad_norm"), by_step),
        Chart(
            "Staleness", "Steps since the checkpoint that the negatives came from.", curve("staleness"), _axes("step")
        ),
        _timeline(main),
    ]


def _timeline(run: Report) -> Chart:
    longest = max((span[2] for span in run["timeline"]), default=0)
    unit, size = ("hours", 3600) if longest > 10_800 else ("minutes", 60) if longest > 300 else ("seconds", 1)
    traces = []
    for what, colour in (("training", BLUE), ("waiting", ORANGE), ("mining", GREEN), ("scoring", GREY)):
        spans = [span for span in run["timeline"] if span[0] == what]
        lane = "trainer " if what in ("training", "waiting") else "inferencer "
        bars = {"base": [span[1] / size for span in spans], "x": [(span[2] - span[1]) / size for span in spans]}
        traces.append(
            {"type": "bar", "orientation": "h", "name": what, "y": [lane] * len(spans), "marker": {"color": colour}}
            | bars
        )
    return Chart("What each service did", "", traces, _axes(unit) | {"barmode": "overlay", "height": 190}, is_wide=True)


def _negatives(runs: list[Report]) -> list[Chart]:
    def probes(figure: str) -> list[Trace]:
        kinds = {"random": GREY, "BM25": ORANGE, "mined": BLUE}
        found = {kind: [probe for probe in runs[0]["probes"] if kind in probe] for kind in kinds}
        return [
            _line(kind, *_columns(found[kind], "step", lambda row, kind=kind: row[kind][figure]), kinds[kind], True)
            for kind in kinds
        ]

    return [
        Chart(
            "Hardness",
            "Queries for which some negative outranks every positive.",
            _per_generation(runs, "outranked"),
            _shares(),
        ),
        Chart(
            "Turnover",
            "The part of each query's top 20 that is new since the last generation.",
            _per_generation(runs, "turnover"),
            _shares(),
        ),
        Chart(
            "Loss on a probe batch", "The same queries against each kind of negative.", probes("loss"), _axes("step")
        ),
        Chart(
            "Gradient norm on a probe batch",
            "Negatives that give no gradient teach nothing.",
            probes("grad_norm"),
            _axes("step"),
        ),
    ]


def _scores(runs: list[Report]) -> list[Chart]:
    if not (found := runs[0]["distribution"]):
        return []
    edges = np.array(found["edges"])
    histograms = [
        _line(
            name,
            ((edges[1:] + edges[:-1]) / 2).tolist(),
            (np.array(found["counts"][name]) / max(1, sum(found["counts"][name]))).tolist(),
            colour,
        )
        | {"fill": "tozeroy"}
        for name, colour in (("negatives", ORANGE), ("positives", BLUE))
    ]

    def roc(run: Report) -> tuple[list[float], list[float]]:
        own = run["distribution"]
        rates = (
            [1.0, *(count / max(1, sum(own["counts"][name])) for count in own["above"][name]), 0.0] if own else []
            for name in ("negatives", "positives")
        )
        return next(rates), next(rates)

    note = f"The best model (step {found['step']:,}) on dev. F1 is best at the line, at {found['threshold']:.3f}."
    return [
        Chart(
            "Scores of positives and of the top 500 negatives",
            note,
            histograms,
            _shares("score") | {"shapes": [_rule("x", found["threshold"], 1)]},
        ),
        Chart(
            "ROC curve",
            f"All queries pooled. AUC {found['auc']:.3f}.",
            _overlaid(runs, roc),
            _shares("share of negatives that pass"),
        ),
    ]


def _false_negatives(runs: list[Report]) -> list[Chart]:
    generations = runs[0]["generations"]
    swings = _overlaid(runs, lambda run: (run["steps"].get("step", []), run["steps"].get("swing", [])))
    swings = Chart("Loss swings", "The loss's standard deviation within each window of steps.", swings, _axes("step"))
    if not any(generation["down_weighted"] for run in runs for generation in run["generations"]):
        return [swings]
    bands = (
        ("below 0.1", 0, 1, ORANGE),
        ("0.1 to 0.5", 1, 5, "#fdba74"),
        ("0.5 to 0.9", 5, 9, "#93c5fd"),
        ("0.9 to 1", 9, 10, BLUE),
    )
    spread = [
        {"type": "bar", "name": name, "marker": {"color": colour}, "x": [row["step"] for row in generations]}
        | {"y": [sum(row["weights"][low:high]) / sum(row["weights"]) for row in generations]}
        for name, low, high, colour in bands
    ]
    return [
        Chart("Spread of weights", "Among each query's top 20.", spread, _shares() | {"barmode": "stack"}),
        Chart(
            "Down-weighted",
            "The share of those with a weight below 0.5.",
            _per_generation(runs, "down_weighted"),
            _shares(),
        ),
        Chart(
            "Reprieved",
            "Down-weighted in one generation and trusted in the next.",
            _per_generation(runs, "reprieved"),
            _axes("step"),
        ),
        swings,
    ]


def _per_generation(runs: list[Report], name: str) -> list[Trace]:
    return _overlaid(
        runs,
        lambda run: _columns([row for row in run["generations"] if name in row], "step", lambda row: row[name]),
        True,
    )


def _overlaid(
    runs: list[Report], points: Callable[[Report], tuple[list[Any], list[Any]]], dots: bool = False
) -> list[Trace]:
    return [
        _line(run["name"], *points(run), _RUN_COLOURS[number % len(_RUN_COLOURS)], dots)
        for number, run in enumerate(runs)
    ]


def _columns(
    rows: list[dict[str, Any]], key: str, value: Callable[[dict[str, Any]], Any]
) -> tuple[list[Any], list[Any]]:
    return [row[key] for row in rows], [value(row) for row in rows]


def _line(name: str, x: list[Any], y: list[Any], colour: str, dots: bool = False, dash: str = "solid") -> Trace:
    mode = "lines+markers" if dots and len(x) < 60 else "lines"
    # Plotly reads a few tags in a name, links among them.
    return {
        "name": html.escape(name, quote=False),
        "x": x,
        "y": y,
        "mode": mode,
        "line": {"color": colour, "width": 2, "dash": dash},
    }


def _rule(axis: str, at: float, opacity: float) -> dict[str, Any]:
    ends = {f"{axis}0": at, f"{axis}1": at, "yref": "paper", "y0": 0, "y1": 1}
    return {"type": "line", "layer": "below", "opacity": opacity, "line": {"color": "#64748b", "width": 1}} | ends


def _axes(x: str) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": x, "standoff": 6}}}


def _shares(x: str = "step") -> dict[str, Any]:
    return _axes(x) | {"yaxis": {"tickformat": ".3~%", "rangemode": "tozero"}}
