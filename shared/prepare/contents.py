"""What the parts of `data/` hold. Each function fills a folder, and returns what belongs in its manifest."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.answers import search_depth, without_answers
from ..data.bm25.engine import Progress, Request
from ..data.store import Dataset
from ..run.order import queries_within
from ..run.schedule import Schedule
from ..settings.schema import Settings
from ..storage.publish import Published, checksum_of, digest_of
from ..storage.ragged import RaggedWriter

if TYPE_CHECKING:
    from ..model.encoder import Encoder

_PAIRS_TO_SAVE_ON = 2e9  # of a passage and a query
_OF_TOKENISING = ("token", "sentence", "chat")  # in the names of the files that decide a text's token ids


def write_model(folder: Path, encoder: "Encoder") -> dict[str, Any]:
    from ..model.facts import facts_of
    from ..model.saved.saving import config_files, save_files, weight_files

    files = config_files(encoder)
    save_files(folder, files | weight_files(encoder))
    reading = {name: data.hex() for name, data in files.items() if any(word in name for word in _OF_TOKENISING)}
    return facts_of(encoder) | {"tokenizer": digest_of(reading)}


def write_original(folder: Path, original: "Encoder", start: "Encoder", saved_start: Published) -> dict[str, Any]:
    """Nothing if the two are one model. Files that they share are linked."""
    from ..model.saved.saving import config_files, save_files, weight_files

    if (files := config_files(original)) != config_files(start):
        save_files(folder, files | weight_files(original))
        shared = saved_start.only(lambda name: has_same_file(folder, saved_start, name))
        for name in shared.files:
            (folder / name).unlink()
        shared.copy_to(folder, link=True)
    return {}


def write_tokens(
    folder: Path, encoder: "Encoder", dataset: Dataset, max_tokens: int | None, on_progress: Progress
) -> dict[str, Any]:
    cut = {"passages": 0, "queries": 0}
    texts = {"passages": dataset.corpus.texts} | {name: dataset.split(name).texts for name in ("train", "dev")}
    for name, strings in texts.items():
        role = "passage" if name == "passages" else "query"
        with contextlib.closing(RaggedWriter(folder, name, encoder.tower(role).tokenizer.dtype)) as writer:
            done = 0
            for tokens, num_cut in encoder.token_batches(strings, role, max_tokens):
                writer.append(tokens)
                cut[name if name == "passages" else "queries"] += num_cut
                on_progress(
                    f"tokenising the {'passages' if role == 'passage' else 'queries'}",
                    (done := done + len(tokens)) / len(strings),
                )
    return {"cut": cut}


def queries_for_bm25(dataset: Dataset, settings: Settings) -> np.ndarray | None:
    """Where searching is costly, only those that will train on generation 0. None stands for all."""
    count = len(dataset.split("train"))
    if len(dataset.corpus) * count < _PAIRS_TO_SAVE_ON or settings.mining.source == "bm25":
        return None
    steps = Schedule.of(settings).first_steps if settings.mining.source == "ance" else range(0)
    queries = queries_within(settings, steps or range(1), count)  # the trainer's probe needs a few
    return queries if len(queries) < count else None


def write_bm25(
    folder: Path, dataset: Dataset, settings: Settings, scratch: Path, on_progress: Progress
) -> dict[str, Any]:
    from ..data.bm25.search import search_bm25
    from ..metrics.measures import DEPTH, score_ranking

    corpus, train, dev = dataset.corpus, dataset.split("train"), dataset.split("dev")
    depth, data, queries = min(settings.mining.depth, len(corpus)), settings.data, queries_for_bm25(dataset, settings)
    queries = np.arange(len(train)) if queries is None else queries
    requests = [Request("train", search_depth(train, depth), True, queries), Request("dev", DEPTH)]
    negatives, ranking = search_bm25(dataset, data.bm25, requests, scratch, on_progress)
    negatives = without_answers(negatives, train, queries, corpus, depth, lambda: on_progress("finding answers", None))
    negatives.among_all(queries, train.positives).save(folder)
    metrics = score_ranking(ranking, dev, corpus, data.min_grade).metrics
    return {"generation": 0, "source_step": None, "metrics": metrics}


def has_same_file(folder: Path, published: Published, name: str) -> bool:
    return (folder / name).exists() and checksum_of(folder / name) == published.files[name][1]
