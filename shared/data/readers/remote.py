"""Data sets by name: `hf:NAME[:CONFIG]` from Hugging Face, `ir:NAME` from ir_datasets. Each needs its extra."""

import importlib
from collections.abc import Iterable, Iterator
from typing import Any

from ...errors import UserError
from .folders import split_in
from .records import Record, Records, with_plain_keys

Part = tuple[str, str | None, Records]  # "corpus", "queries" or "examples"; the split; the records


def remote_parts(path: str) -> Iterator[Part]:
    scheme, _, name = path.partition(":")
    module = {"hf": "datasets", "ir": "ir_datasets"}[scheme]
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise UserError(f"{path} needs {module}. Install ance with the extra [{module.replace('_', '-')}].") from None
    try:
        yield from (_hugging_face if scheme == "hf" else _ir_datasets)(library, name)
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot load {path} ({type(error).__name__}: {reason}). Check the name and the network."
        ) from None


def _hugging_face(datasets: Any, name: str) -> Iterator[Part]:
    """One table of examples, or BEIR as MTEB stores it: the configurations `corpus`, `queries` and the judgments."""
    name, _, config = name.partition(":")
    others = datasets.get_dataset_config_names(name)
    for part in ("corpus", "queries"):
        for rows in datasets.load_dataset(name, part).values() if part in others and part != config else ():
            yield part, None, _records(f"hf:{name}:{part}", rows)
    splits = datasets.load_dataset(name, config or None)
    for split, rows in splits.items():
        yield "examples", None if len(splits) == 1 else split_in(split) or split, _records(f"hf:{name} {split}", rows)


def _ir_datasets(ir_datasets: Any, name: str) -> Iterator[Part]:
    """A data set's `train`, `dev` and `test` subsets where it has them, else the data set itself."""
    names = {
        split: f"{name}/{split}" for split in ("train", "dev", "test") if f"{name}/{split}" in ir_datasets.registry
    }
    subsets = {split: ir_datasets.load(subset) for split, subset in (names or {None: name}).items()}
    first = next(iter(subsets.values()))
    yield (
        "corpus",
        None,
        _records(f"ir:{name}", ({"id": doc.doc_id, "text": doc.default_text()} for doc in first.docs_iter())),
    )
    for split, subset in subsets.items():
        if subset.has_queries() and subset.has_qrels():
            queries = ({"id": query.query_id, "text": query.default_text()} for query in subset.queries_iter())
            yield "queries", split, _records(f"ir:{name}", queries)
            yield "examples", split, _records(f"ir:{name}", (qrel._asdict() for qrel in subset.qrels_iter()))


def _records(name: str, rows: Iterable[Record]) -> Records:
    return Records(name, "row", enumerate(map(with_plain_keys, rows), 1))
