"""`ance report`."""

import contextlib
from pathlib import Path

from ...api.monitoring.report import ReportReader
from ...shared.errors import UserError
from ...shared.run.directory import Run
from ...shared.storage.outputs import writing
from .charts import Report
from .events import write_events
from .pages import report_page
from .server import Dashboard


def write_report(runs: list[Path], out: Path | None = None, tensorboard: Path | None = None) -> Path:
    reports = _named(runs, [ReportReader(Run(run)).read() for run in runs])
    out = out or runs[0] / "report.html"
    if out.is_file() and out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out} exists, and is not a report. Choose a name that ends in .html.")
    with writing(out) as file:
        file.write(report_page(reports).encode(errors="replace"))
    for report in reports if tensorboard else ():
        write_events(Path(tensorboard or "", report["name"].replace("/", "-")), report)
    return out


def serve_report(runs: list[Path], host: str, port: int) -> None:
    readers = [ReportReader(Run(run)) for run in runs]
    with Dashboard(runs[0], lambda: _named(runs, [reader.read() for reader in readers]), host, port) as server:
        server.read()
        print(server.url, flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


def _named(runs: list[Path], reports: list[Report]) -> list[Report]:
    """By their folders' names, or by their paths where those are not enough."""
    is_clear = len({report["name"] for report in reports}) == len(reports)
    return [report if is_clear else report | {"name": str(run)} for run, report in zip(runs, reports, strict=True)]
