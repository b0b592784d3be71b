"""A prepared run, opened by a service."""

from dataclasses import dataclass
from pathlib import Path

from .data.store import Corpus, Dataset, Split, Tokens
from .errors import Damaged, UserError
from .run.directory import Run
from .run.publish import Published
from .settings import ModelSettings


@dataclass(frozen=True)
class Prepared:
    corpus: Corpus
    train: Split
    dev: Split
    tokens: Tokens
    model: ModelSettings  # of the starting model, as the run keeps it
    bm25: Published

    @classmethod
    def open(cls, run: Run, verify: bool = True) -> "Prepared":
        texts, model, tokens, bm25 = (_opened(run.part(name), verify) for name in ("texts", "model", "tokens", "bm25"))
        _opened(run.part("evidence"), verify)
        dataset = Dataset.load(texts.path)
        splits = dataset.split("train"), dataset.split("dev")
        return cls(dataset.corpus, *splits, Tokens.load(tokens.path), ModelSettings(name=str(model.path)), bm25)


def _opened(path: Path, verify: bool) -> Published:
    try:
        return Published.open(path).verify() if verify else Published.open(path)
    except (Damaged, FileNotFoundError) as error:
        reason = error if isinstance(error, Damaged) else f"{path} is missing"
        raise UserError(f"{reason}. Run `ance prepare {path.parents[1]}` to make it again from its source.") from None
