"""Which files make up a data set, and what part each plays."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import UserError
from ...settings.schema import DataSettings
from .names import KINDS, SPLITS, is_qrels, kind_of, part_in, split_in, words_in

_SHARD = re.compile(r"[-_.]\d+(-of-\d+)?(?=\.)")
_SUBFOLDERS = ("qrels/*", "data/*.parquet", "default/*.parquet", "corpus/*", "queries/*", "*/data-*.arrow")
_METADATA = ("state.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")  # of `datasets`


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


def _scan(root: Path) -> Layout:
    layout, unnamed = Layout(), []
    for path in sorted({*root.iterdir(), *(path for pattern in _SUBFOLDERS for path in root.glob(pattern))}):
        is_data = kind_of(path) in KINDS or is_qrels(path)
        if not path.is_file() or not is_data or path.name.startswith((".", "~")) or path.name in _METADATA:
            continue
        folder = path.parent.name if path.parent != root else ""
        part, split = part_in(folder) or part_in(path.name), split_in(folder) or split_in(path.name)
        if folder == "qrels" and path.suffix != ".arrow":
            name = re.sub(r"(?i)^qrels?[-_.](?=.+\.)|[-_]qrels?(?=\.)", "", _SHARD.sub("", path.name)).split(".")[0]
            layout.examples.append((SPLITS.get(name.lower(), name), path))
        elif "lookup" in words_in(path.name) or path.name.startswith("cache-"):
            layout.unread.append(path)
        elif part == "corpus":
            layout.corpus.append(path)
        elif part or (folder and split):
            (layout.queries if part == "queries" else layout.examples).append((split, path))
        else:
            unnamed.append((split, path))
    if not layout.corpus and not layout.examples and not unnamed:  # train_questions.csv then holds the answers too
        layout.examples, layout.queries = layout.queries, []
    # Beside judgments or triples, a file that does not say what it is may be anything: a run, a licence.
    named = [pair for pair in unnamed if pair[0] and (not layout.examples or words_in(pair[1].name)[0] in SPLITS)]
    if not layout.examples and not named and not layout.queries:
        named = [pair for pair in unnamed if kind_of(pair[1]) != ".txt" or (len(unnamed) == 1 and not layout.corpus)]
    layout.examples += named
    layout.unread += [path for split, path in unnamed if (split, path) not in named]
    if not layout.corpus and not layout.examples:
        raise UserError(
            f"{root} holds no data. Add corpus.jsonl, queries.jsonl and qrels/train.tsv, or name a file of pairs."
        )
    return layout


def _refuse_rivals(paths: list[Path], part: str, flag: str) -> None:
    """Numbered pieces of one file are no rivals, and nor are the files in a folder called `corpus`."""
    if len({_SHARD.sub("", path.name) for path in paths if path.parent.name != "corpus"}) > 1:
        raise UserError(f"Both {paths[0]} and {paths[-1].name} could be {part}. Choose with {flag}.")


def _existing(name: str) -> Path:
    if not Path(name).exists():
        raise UserError(
            f"{name} does not exist. Check the path. (Hub data sets are hf:NAME, and ir_datasets' ir:NAME.)"
        )
    return Path(name)
