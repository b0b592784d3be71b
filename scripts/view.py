"""A run's status in words, once or kept up to date."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from .terminal import harmless, one_line, table

Status = dict[str, Any]

_SECONDS_BETWEEN_LINES = 15


def summary(status: Status) -> str:
    return harmless("\n".join([table(summary_rows(status)), *(f"! {problem}" for problem in status["problems"])]))


def summary_rows(status: Status) -> list[list[str]]:
    share = status["mined_share"]
    return [
        ["run", f"{status['state']}, {_progress(status)}"],
        ["trainer", _trainer(status["trainer"])],
        ["inferencer", _inferencer(status["inferencer"], status["refreshes"])],
        [f"dev {status['metric']}", _scores(status)],
        *([["mined negatives", f"in {share:.0%} of the steps after the warm start"]] if share is not None else []),
    ]


def refreshes(status: Status, most: int = 12) -> str:
    rows = [["step", status["metric"], "generation", "adopted at", "seconds"]]
    for refresh in status["refreshes"][-most:]:
        cells = [refresh["source_step"], _score(refresh, status), refresh["generation"], refresh["adopted_at_step"]]
        rows.append([*("-" if cell is None else str(cell) for cell in cells), f"{refresh['seconds'] or 0:.1f}"])
    is_marked = any(refresh["approximate"] for refresh in status["refreshes"][-most:])
    return table(rows) + "\n~ from the mining vectors, not as the model would be served" * is_marked


def metrics(by_data: dict[str, dict[str, float]]) -> str:
    names = list(next(iter(by_data.values())))
    if len(by_data) == 1:
        return table([[name, f"{value:.4f}"] for found in by_data.values() for name, value in found.items()])
    mean = {name: sum(found[name] for found in by_data.values()) / len(by_data) for name in names}
    rows = [
        [harmless(data), *(f"{found[name]:.4f}" for name in names)]
        for data, found in [*by_data.items(), ("mean", mean)]
    ]
    return table([["", *names], *rows])


def inspection(found: dict[str, Any]) -> str:
    from ..shared.data.notes import describe_data

    blocks = [harmless(describe_data(found))]
    for example in found["examples"]:
        rows = [[f"{example['split']} query", one_line(example["query_id"], 24), one_line(example["query"], 300)]]
        for kind in ("positives", "negatives"):
            rows += [[f"  {kind[:-1]}", one_line(own["id"], 24), one_line(own["text"], 300)] for own in example[kind]]
            more = example[f"num_{kind}"] - len(example[kind])
            rows += [["", "", f"and {more:,} more"]] * bool(more)
        blocks.append(table(rows))
    blocks += [table([["passage", one_line(own["id"], 24), one_line(own["text"], 300)] for own in found["passages"]])]
    return "\n\n".join(filter(None, blocks))


def estimate(found: dict[str, Any]) -> str:
    train, steps = found["settings"]["train"], found["refresh_seconds"] / found["step_seconds"]
    rows = [
        ["the whole run", f"{_duration(found['seconds'])} on this machine"],
        ["preparing", _duration(found["preparing_seconds"])],
        ["training", f"{_duration(found['training_seconds'])} for {train['steps']:,} steps at rate {train['lr']:g}"],
        [
            "one refresh",
            f"{_duration(found['refresh_seconds'])} in {found['arithmetic']}, or {steps:,.1f} steps",
        ],
        ["scoring", f"{_duration(found['scoring_seconds'])} for the baseline and the choice of a model"],
        ["checkpoints", f"every {train['checkpoint_every']:,} steps"],
        *(
            [key.replace("_", " "), f"{found[key] / 1e9:.2f} GB"]
            for key in ("trainer_memory", "inferencer_memory", "disk")
        ),
    ]
    return f"Estimates, with each part on one GPU or all the cores. Nothing was written.\n{table(rows)}"


@contextlib.contextmanager
def live_view() -> Iterator[Callable[[Status], None]]:
    """Redraws in place on a terminal. Elsewhere it prints a line for each new score, and a few in between."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as live:
            yield lambda status: live.update(Text(summary(status)), refresh=True)
        return
    shown: tuple[object, float] = (None, time.monotonic())

    def show(status: Status) -> None:
        nonlocal shown
        news = (len(status["refreshes"]), status["problems"][:1] and len(status["problems"]))
        if (status["refreshes"] and news != shown[0]) or time.monotonic() - shown[1] > _SECONDS_BETWEEN_LINES:
            shown = (news, time.monotonic())
            line = " | ".join(f"{label}: {text}" for label, text in summary_rows(status)).removeprefix("run: running, ")
            print(harmless("\n! ".join([line, *status["problems"]])), file=sys.stderr)

    yield show


def _progress(status: Status) -> str:
    if not status["steps"]:
        return "not prepared yet"
    text, trainer = f"step {status['step']:,} of {status['steps']:,}", status["trainer"]
    if trainer["alive"] and trainer.get("seconds_per_step") and status["step"] < status["steps"]:
        pace = trainer["seconds_per_step"] * (1 + trainer["seconds_waited"] / trainer["seconds_trained"])
        text += f", about {_duration((status['steps'] - status['step']) * pace)} left"
    return text


def _trainer(trainer: Status) -> str:
    if idle := _not_working(trainer):
        return idle
    if "generation" not in trainer:
        done = "" if trainer.get("done") is None else f", {trainer['done']:.0%}"
        return f"{trainer['activity']}: {trainer['phase']}{done}" if trainer.get("phase") else trainer["activity"]
    negatives = (
        f"generation {trainer['generation']}, {trainer['staleness']} steps stale"
        if trainer["generation"]
        else "no mined negatives"
    )
    loss = "not finite" if trainer["loss"] is None else f"{trainer['loss']:.3f}"
    return f"loss {loss}, {1 / trainer['seconds_per_step']:.3g} steps/s, {negatives}"


def _inferencer(inferencer: Status, done: list[Status]) -> str:
    text = _not_working(inferencer) or inferencer["activity"]
    if text in ("mining", "scoring"):
        text += f" step {inferencer['step']:,}, {inferencer['done']:.0%} encoded"
    mined = [refresh for refresh in done if refresh["generation"]]
    return text + (f"; the last refresh took {_duration(mined[-1]['seconds'])}" if mined else "")


def _not_working(service: Status) -> str | None:
    if not service["alive"] or "activity" not in service:
        return "done" if service.get("finished") else "not running"
    return "hung" if service["hung"] else f"waiting for {service['waiting']}" if service.get("waiting") else None


def _scores(status: Status) -> str:
    parts, done = [], [refresh for refresh in status["refreshes"] if refresh["metrics"]]
    if done and done[-1]["source_step"]:
        parts.append(f"latest {_score(done[-1], status)}")
    if status["best"]:
        blended = ", blended" * bool(status["best"]["blend"])
        parts.append(f"best {_score(status['best'], status)} (step {status['best']['step']:,}{blended})")
    if status["baseline"]:
        parts.append(f"starting model {_score(status['baseline'], status)}")
    if status["bm25"]:
        parts.append(f"BM25 {status['bm25'][status['metric']]:.3f}")
    return ", ".join(parts) or "none yet"


def _score(scored: Status, status: Status) -> str:
    mark = "~" if scored.get("approximate") else ""
    return f"{mark}{scored['metrics'][status['metric']]:.3f}" if scored["metrics"] else "-"


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
