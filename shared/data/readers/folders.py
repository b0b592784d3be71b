"""Which files make up a data set, and what part each plays."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import UserError
from ...settings.schema import DataSettings
from .files import KINDS, kind_of

_CORPUS = {"corpus", "collection", "passages", "psgs", "docs", "documents"}
_QUERIES = {"queries", "topics", "questions"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "eval": "test"}
_SPLITS |= dict.fromkeys(("dev", "val", "valid", "validation"), "dev")


@dataclass
class Layout:
    corpus: list[Path] = field(default_factory=list)
    queries: list[tuple[str | None, Path]] = field(default_factory=list)  # a split of None: for every split
    examples: list[tuple[str | None, Path]] = field(default_factory=list)  # a split of None: the one that is wanted
    unread: list[Path] = field(default_factory=list)


def find_layout(settings: DataSettings, for_training: bool = True) -> Layout:
    """What `data.path` holds, with each file that the settings name taking the place of its kind."""
    layout = Layout()
    if settings.path and not is_remote(settings.path):
        root = _existing(settings.path)
        layout = _scan(root) if root.is_dir() else Layout(examples=[(None, root)])
    if settings.corpus:
        layout.corpus = [_existing(settings.corpus)]
    if settings.queries:
        layout.queries = [(None, _existing(settings.queries))]
    for split, path in ((None, settings.qrels), ("dev", settings.dev), ("test", settings.test)):
        if path:
            layout.examples = [
                pair
                for pair in layout.examples
                if pair[0] != split and (split or (pair[0] in ("dev", "test") and for_training))
            ]
            layout.examples.append((split, _existing(path)))
    _refuse_rivals(layout.corpus, "the corpus", "--corpus")
    for split, flag in (("train", "--qrels"), ("dev", "--set data.dev=FILE"), ("test", "--set data.test=FILE")):
        rivals = [
            path for own, path in layout.examples if (own or "train") == split and (own != "train" or is_qrels(path))
        ]
        _refuse_rivals(rivals, f"the {split} split", flag)
    return layout


def is_remote(path: str) -> bool:
    return path.startswith(("hf:", "ir:"))


def is_qrels(path: Path) -> bool:
    return bool(re.search("qrel|judg", path.name.lower())) or path.parent.name == "qrels"


def split_in(name: str) -> str | None:
    return next((_SPLITS[word] for word in _words(name) if word in _SPLITS), None)


def _scan(root: Path) -> Layout:
    layout, unnamed = Layout(), []
    for path in sorted([*root.iterdir(), *root.glob("qrels/*"), *root.glob("data/*.parquet")]):
        words, split = _words(path.name), split_in(path.name)
        if (
            not path.is_file()
            or path.name.startswith((".", "~"))
            or (kind_of(path) not in KINDS and not is_qrels(path))
        ):
            continue
        if path.parent != root and is_qrels(path):
            name = path.name.split(".")[0]
            layout.examples.append((_SPLITS.get(name.lower(), name), path))
        elif is_qrels(path) or {"triples", "pairs"}.intersection(words):
            layout.examples.append((split, path))
        elif _CORPUS.intersection(words):
            layout.corpus.append(path)
        elif _QUERIES.intersection(words):
            layout.queries.append((split, path))
        else:
            unnamed.append((split, path))
    # Beside judgments or triples, a file that does not say what it is may be anything: a run, a licence.
    named = [pair for pair in unnamed if pair[0] and (not layout.examples or _words(pair[1].name)[0] in _SPLITS)]
    if not layout.examples and not named and not layout.queries:
        named = [pair for pair in unnamed if kind_of(pair[1]) != ".txt"]
    layout.examples += named
    layout.unread = [path for split, path in unnamed if (split, path) not in named]
    if not layout.corpus and not layout.examples:
        raise UserError(
            f"{root} holds no data. Add corpus.jsonl, queries.jsonl and qrels/train.tsv, or name a file of pairs."
        )
    return layout


def _refuse_rivals(paths: list[Path], part: str, flag: str) -> None:
    """Numbered pieces of one file are no rivals."""
    if len({re.sub(r"[-_.]\d+(-of-\d+)?(?=\.)", "", path.name) for path in paths}) > 1:
        raise UserError(f"Both {paths[0]} and {paths[-1].name} could be {part}. Remove one, or choose with {flag}.")


def _existing(name: str) -> Path:
    if not Path(name).exists():
        raise UserError(
            f"{name} does not exist. Check the path. (Hub data sets are hf:NAME, and ir_datasets' ir:NAME.)"
        )
    return Path(name)


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())
