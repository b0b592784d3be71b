"""The `ance` command. Each subcommand parses its arguments, calls `ance.api` and prints."""

import functools
import json
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from .. import api
from ..shared.devices.process import exit_if_one_of_several, own_this_process
from ..shared.errors import CrashLoop, UserError
from ..shared.storage.outputs import writing
from . import view
from .terminal import harmless, log_to_stderr, one_line, outlive_the_terminal

if TYPE_CHECKING:
    from ..shared.settings.options import Request

app = typer.Typer(
    help="Train dense retrievers on hard negatives that the model mines for itself.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _Strict(TyperCommand):
    """Left to itself, the parser keeps the last of a repeated option and drops the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option in given:
            if given.count(option) > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise UserError(
                    f"{option.opts[0]} is given {given.count(option)} times, and takes one value. Leave the others out."
                )
        return super().parse_args(ctx, args)


command = functools.partial(app.command, cls=_Strict)
logger = logging.getLogger("ance.cli")

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The run directory.")]
Data = Annotated[str | None, typer.Option(metavar="PATH", help="The data set.")]
Corpus = Annotated[Path | None, typer.Option(metavar="F", help="Passages, where --data lacks them.")]
Queries = Annotated[Path | None, typer.Option(metavar="F", help="Queries with ids.")]
Qrels = Annotated[Path | None, typer.Option(metavar="F", help="Judgments or id triples.")]
Model = Annotated[str | None, typer.Option(metavar="NAME_OR_FOLDER", help="A Hugging Face model, a folder or a run.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help="A named set of settings.")]
Config = Annotated[Path | None, typer.Option(metavar="F.toml", help="Settings from a file.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; see `ance settings`.")]
Column = Annotated[
    list[str] | None, typer.Option(metavar="ROLE=NAME", help="Give a column a role; see `ance inspect`.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@command()
def demo(run: RunPath = Path("runs/demo")) -> None:
    """Train a code search over Python's standard library."""
    from .demo import run_demo

    outlive_the_terminal()
    run_demo(run)


def _run(run: Path, request: "Request") -> None:
    """Prepare if needed, then start and supervise both services."""
    outlive_the_terminal()
    with view.live_view() as show:
        ended = api.run(run, on_status=show, **request)
    print(view.summary(ended))


def _prepare(run: Path, request: "Request") -> None:
    """Check the data, tokenise it and mine BM25 negatives."""
    api.prepare(run, **request)


def _trainer(run: Path, request: "Request") -> None:
    """The training service. It prepares the run if needed."""
    outlive_the_terminal()
    api.trainer(run, **request)
    exit_if_one_of_several()


def _add_starting_command(name: str, action: Callable[[Path, "Request"], None]) -> None:
    """The commands that can start a run take the same options."""

    @command(name, help=action.__doc__)
    def start(
        run: RunPath,
        data: Data = None,
        corpus: Corpus = None,
        queries: Queries = None,
        qrels: Qrels = None,
        model: Model = None,
        preset: Preset = None,
        config: Config = None,
        column: Column = None,
        set_: Set = None,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate time, memory and disk.")] = False,
    ) -> None:
        request: Request = {"data": data, "corpus": corpus, "queries": queries, "qrels": qrels, "model": model}
        request.update({"preset": preset, "config": config, "settings": _settings(set_, column)})
        print(view.estimate(api.estimate(run, **request))) if dry_run else action(run, request)


for _action in (_run, _prepare, _trainer):
    _add_starting_command(_action.__name__.lstrip("_"), _action)


@command()
def inspect(
    data: Annotated[str | None, typer.Argument(metavar="PATH", help="The data set.")] = None,
    corpus: Corpus = None,
    queries: Queries = None,
    qrels: Qrels = None,
    column: Column = None,
    set_: Set = None,
    json_: Json = False,
) -> None:
    """Show how data would be read.

    The roles are query, positive, negative, label, id, title, text, split and ignore. NAME is a column's name, or its
    number from 1 where there is no header.
    """
    if not (data or corpus or qrels):
        raise UserError("Name the data to inspect: a file or a folder.")
    found = api.inspect(data, corpus=corpus, queries=queries, qrels=qrels, settings=_settings(set_, column))
    print(json.dumps(found) if json_ else view.inspection(found))


@command()
def inferencer(run: RunPath) -> None:
    """The mining service. It ends after the final checkpoint."""
    outlive_the_terminal()
    api.inferencer(run)
    exit_if_one_of_several()


@command()
def status(run: RunPath, json_: Json = False) -> None:
    """Show what a run is doing, and how well."""
    found = api.status(run)
    print(
        json.dumps(found) if json_ else view.summary(found) + f"\n\n{view.refreshes(found)}" * bool(found["refreshes"])
    )


@command()
def health(run: RunPath, service: Literal["trainer", "inferencer"]) -> None:
    """Exit with 0 if a service is working or done, else with 1."""
    found = api.status(run)
    print(view.summary(found))
    raise typer.Exit(0 if found[service]["healthy"] else 1)


@command()
def negatives(
    run: RunPath, generation: Annotated[int | None, typer.Option(help="By default the newest; 0 is BM25's.")] = None
) -> None:
    """Print a generation of negatives as JSON Lines."""
    try:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in api.negatives(run, generation))
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@command()
def export(
    run: RunPath,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    step: Annotated[int | None, typer.Option(help="This step's model, not the best.")] = None,
    last: Annotated[bool, typer.Option("--last", help="The newest checkpoint, not the best.")] = False,
    index: Annotated[bool, typer.Option("--index", help="Add a FAISS index of the corpus.")] = False,
    precision: Annotated[
        float | None, typer.Option(help="Set the threshold for this precision, not the best F1.")
    ] = None,
) -> None:
    """Save the best model for sentence-transformers."""
    print(api.export(run, out, step=step, last=last, index=index, precision=precision))


@command("eval")
def evaluate(
    data: Annotated[list[str] | None, typer.Option(metavar="PATH", help="A data set; repeat it for a table.")] = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="A model, a run, or bm25.")] = None,
    run_file: Annotated[Path | None, typer.Option(metavar="F", help="Score this TREC run instead of a model.")] = None,
    corpus: Corpus = None,
    queries: Queries = None,
    qrels: Qrels = None,
    split: Annotated[str | None, typer.Option(help="By default test.")] = None,
    save_run: Annotated[Path | None, typer.Option(metavar="F", help="Write the ranking as a TREC run.")] = None,
    drift: Annotated[bool, typer.Option("--drift", help="Compare with the scores saved at export.")] = False,
    column: Column = None,
    set_: Set = None,
    json_: Json = False,
) -> None:
    """Score a model or a TREC run."""
    files = {"run_file": run_file, "corpus": corpus, "queries": queries, "qrels": qrels, "save_run": save_run}
    if data and data[1:] and any(files.values()):
        raise UserError("Several --data go only with --model. Evaluate one data set at a time.")
    given = _settings(set_, column)
    found = {
        str(path): api.evaluate(path, model, split=split, drift=drift, settings=given, **files)
        for path in data or [None]
    }
    if json_:
        print(json.dumps(found if len(found) > 1 else next(iter(found.values()))))
    else:
        print(view.metrics(found))


@command()
def mine(
    model: Annotated[str, typer.Option(metavar="M", help="A model or a run.")],
    out: Annotated[Path, typer.Option(metavar="F", help="JSON Lines.")],
    data: Data = None,
    corpus: Corpus = None,
    queries: Queries = None,
    qrels: Qrels = None,
    format: Literal["sentence-transformers", "flagembedding", "tevatron", "ids"] = "sentence-transformers",
    negatives: Annotated[int | None, typer.Option(help="For each query; by default mining.depth.")] = None,
    split: str = "train",
    column: Column = None,
    set_: Set = None,
) -> None:
    """Mine hard negatives once, for another trainer."""
    request: Request = {"model": model, "data": data, "corpus": corpus, "queries": queries, "qrels": qrels}
    request["settings"] = _settings(set_, column)
    count = api.mine(out, format=format, negatives=negatives, split=split, **request)
    print(f"Wrote {count:,} lines to {out}.", file=sys.stderr)


@command()
def encode(
    model: Annotated[str, typer.Option(metavar="M", help="A model or a run.")],
    input_: Annotated[Path, typer.Option("--input", metavar="F", help="JSON Lines, a table, or one text a line.")],
    out: Annotated[Path, typer.Option(metavar="vectors.npy")],
    queries: Annotated[bool, typer.Option("--queries", help="Use the query prompt and length.")] = False,
    column: Column = None,
    set_: Set = None,
) -> None:
    """Write the vectors of a file's texts, in input order."""
    api.encode(model, input_, out, role="query" if queries else "passage", settings=_settings(set_, column))


@command()
def search(
    model: Annotated[str, typer.Argument(metavar="MODEL_OR_RUN")],
    text: str,
    data: Data = None,
    k: Annotated[int, typer.Option("-k", min=1, help="Passages to list.")] = 10,
    relevant: Annotated[bool, typer.Option("--relevant", help="Only what passes the export's threshold.")] = False,
    rerank: Annotated[str | None, typer.Option(metavar="M", help="Reorder with this cross-encoder.")] = None,
    column: Column = None,
    set_: Set = None,
    json_: Json = False,
) -> None:
    """Search a run's corpus, an exported index or --data."""
    hits = api.search(model, text, data, k=k, only_relevant=relevant, rerank=rerank, settings=_settings(set_, column))
    for hit in hits:
        chance = "" if hit.probability is None else f"{hit.probability:4.0%}  "
        print(
            json.dumps(vars(hit))
            if json_
            else f"{hit.score:.3f}  {one_line(hit.id, 60)}  {chance}{one_line(hit.text, 100)}"
        )
    if not hits:
        print("Nothing relevant was found.", file=sys.stderr)


@command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Several are laid over each other.")],
    out: Annotated[Path | None, typer.Option(metavar="F.html", help="By default RUN/report.html.")] = None,
    tensorboard: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also write TensorBoard events.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Keep it current, with the review queue.")] = False,
    host: Annotated[str | None, typer.Option(help="By default 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 8750; 0 takes any that is free.")
    ] = None,
) -> None:
    """Chart a run in one HTML file, or serve it live."""
    from .dashboard.command import serve_report, write_report

    if not serve and (host is not None or port is not None):
        raise UserError("--host and --port go with --serve. Add that, or leave them out.")
    if out or tensorboard or not serve:
        print(write_report(runs, out, tensorboard))
    if serve:
        serve_report(runs, host or "127.0.0.1", 8750 if port is None else port)


@command()
def review(
    run: RunPath,
    out: Annotated[Path | None, typer.Option(metavar="F.csv", help="Write here, not to stdout.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Suspects to list; by default 100.")] = None,
    submit: Annotated[Path | None, typer.Option(metavar="F.csv", help="Take the verdicts in this file.")] = None,
    verdicts: Annotated[bool, typer.Option("--verdicts", help="List the verdicts so far, not the suspects.")] = False,
) -> None:
    """List suspected false negatives as CSV, or take verdicts back."""
    if (submit and (out or limit or verdicts)) or (verdicts and limit):
        raise UserError("--submit goes with no other option, and --verdicts only with --out. Run one command for each.")
    if submit:
        print(
            f"Took {api.submit_verdicts(run, submit):,} verdicts. They apply from the next generation.", file=sys.stderr
        )
        return
    if out and out.exists():
        raise UserError(f"{out} already exists, and may hold verdicts. Choose another name, or remove it.")
    sheet = api.verdict_sheet(run) if verdicts else api.review_sheet(run, limit or 100)
    if sheet.count("\n") == 1 and not verdicts:
        print(
            "There are no suspects: nothing is mined yet, or no negative is doubted or outranks a positive.",
            file=sys.stderr,
        )
    if not out:
        print(sheet, end="")
        return
    with writing(out) as file:
        file.write(sheet.encode("utf-8-sig"))  # without the mark, Excel guesses another encoding


@command()
def settings() -> None:
    """List every setting, as Markdown."""
    from .reference import settings_reference

    print(settings_reference(), end="")


def _settings(pairs: list[str] | None, columns: list[str] | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for pair in pairs or ():
        key, has_value, value = pair.partition("=")
        if not has_value:
            raise UserError(f"--set {pair} has no value. Write --set KEY=VALUE.")
        if found.get(key := key.strip(), value) != value:
            logger.info("--set %s replaces the earlier %s=%s.", pair, key, found[key] or "")
        found[key] = value if value or key.endswith("_prompt") else None
    if columns and "data.columns" in found:
        raise UserError("--column takes the place of data.columns. Leave one out.")
    return found | ({"data.columns": columns} if columns else {})


def main() -> None:
    own_this_process()
    log_to_stderr()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore
    try:
        app(prog_name="ance")
    except (UserError, CrashLoop) as error:
        print(f"ance: {harmless(str(error))}", file=sys.stderr)
        _tell_the_inferencer(str(error))
        sys.exit(1 if isinstance(error, CrashLoop) else 2)
    except SystemExit as ended:
        if ended.code == 2:
            _tell_the_inferencer("its command line is wrong.")
        raise


def _tell_the_inferencer(reason: str) -> None:
    """A trainer may refuse before it has started as a service."""
    if sys.argv[1:2] == ["trainer"] and sys.argv[2:]:
        from ..shared.run.directory import Run

        if (run := Run(sys.argv[2])).is_running("inferencer") and not run.is_running("trainer"):
            run.leave_refusal("trainer", reason)
