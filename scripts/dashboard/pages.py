"""The pages as HTML. Every text goes through the template's escaping, and no script runs but the page's own."""

import base64
import functools
import hashlib
from importlib import resources
from typing import Any

import jinja2

from .. import view
from .charts import Report, sections

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(lambda name: _asset(name)), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def report_page(runs: list[Report], is_live: bool = False) -> str:
    from plotly.offline import get_plotlyjs

    return _page(runs[0]["name"], report_body(runs, is_live), [get_plotlyjs(), _asset("report.js")], is_live=is_live)


def report_body(runs: list[Report], is_live: bool) -> str:
    summaries = [(run["name"], view.summary_rows(run["status"]), run["status"]["problems"]) for run in runs]
    return _TEMPLATES.get_template("report.html").render(
        run=runs[0], summaries=summaries, sections=sections(runs), is_live=is_live
    )


def review_page(name: str, token: str) -> str:
    return _page(
        name, _TEMPLATES.get_template("review.html").render(name=name, token=token), [_asset("review.js")], is_live=True
    )


def _page(name: str, body: str, scripts: list[str], **fields: Any) -> str:
    hashes = " ".join(
        f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'" for script in scripts
    )
    policy = (
        f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data: blob:; connect-src 'self'"
    )
    return _TEMPLATES.get_template("page.html").render(
        name=name, body=body, scripts=scripts, policy=policy, style=_asset("page.css"), **fields
    )


@functools.cache
def _asset(name: str) -> str:
    return resources.files(__name__.rpartition(".")[0]).joinpath(name).read_text(encoding="utf-8")
