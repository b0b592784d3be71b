"""Data sets by name: `hf:NAME[:CONFIG]` from Hugging Face, `ir:NAME` from ir_datasets. Each needs its extra."""

import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import UserError
from .names import split_in
from .table import Part, Record, Table


def read_remote(path: str) -> Iterator[Table]:
    scheme, _, name = path.partition(":")
    module = {"hf": "datasets", "ir": "ir_datasets"}[scheme]
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise UserError(f"{path} needs {module}. Install ance with the extra [{module.replace('_', '-')}].") from None
    with _explaining(path):
        yield from (_hugging_face if scheme == "hf" else _ir_datasets)(library, name)


def _hugging_face(datasets: Any, name: str) -> Iterator[Table]:
    """One table of examples, or BEIR as MTEB stores it: the configurations `corpus`, `queries` and the judgments."""
    name, _, config = name.partition(":")
    others = datasets.get_dataset_config_names(name)
    parts: tuple[Part, ...] = ("corpus", "queries")
    for part in parts:
        for rows in datasets.load_dataset(name, part).values() if part in others and part != config else ():
            yield _table(f"hf:{name}:{part}", part, None, rows)
    splits = datasets.load_dataset(name, config or None)
    for split, rows in splits.items():
        yield _table(f"hf:{name} {split}", "examples", None if len(splits) == 1 else split_in(split) or split, rows)


def _ir_datasets(ir_datasets: Any, name: str) -> Iterator[Table]:
    """A data set's `train`, `dev` and `test` subsets where it has them, else the data set itself."""
    names = {
        split: f"{name}/{split}" for split in ("train", "dev", "test") if f"{name}/{split}" in ir_datasets.registry
    }
    subsets = {split: ir_datasets.load(subset) for split, subset in (names or {None: name}).items()}
    first = next(iter(subsets.values()))
    if not first.has_docs():
        raise UserError(f"ir:{name} has no documents of its own. Name one of its subsets.")
    yield _table(f"ir:{name}", "corpus", None, map(_with_text, first.docs_iter()))
    for split, subset in subsets.items():
        if subset.has_queries() and subset.has_qrels():
            yield _table(f"ir:{name} queries", "queries", split, map(_with_text, subset.queries_iter()))
            judged = (
                {"query_id": q.query_id, "doc_id": q.doc_id, "relevance": q.relevance} for q in subset.qrels_iter()
            )
            yield _table(f"ir:{name} qrels", "examples", split, judged)


def _with_text(item: Any) -> Record:
    """Without a default text, its fields are columns like any other's."""
    return {"id": item[0], "text": item.default_text()} if hasattr(item, "default_text") else item._asdict()


def _table(source: str, part: Part, split: str | None, rows: Iterable[Record]) -> Table:
    def numbered() -> Iterator[tuple[int, Record]]:
        with _explaining(source):
            yield from enumerate(rows, 1)

    return Table(source, "row", numbered(), part=part, split=split)


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise UserError(
            f"Cannot load {path} ({type(error).__name__}: {reason}). Check the name and the network."
        ) from None
