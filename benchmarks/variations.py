"""Data sets changed so that the truth about their false negatives, or the place of their answers, is known."""

import json
import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import read_beir, write_beir

from ance import api
from ance.shared.data.store import Dataset
from ance.shared.run.directory import Run
from ance.shared.storage.publish import Published, discard, publish
from ance.shared.storage.ragged import Ragged
from ance.trainer.batches.odds import by_rank


def hidden(source: Path, folder: Path) -> Path:
    """Each training query keeps three of its positives. The others stay in the corpus, unlabelled."""
    (corpus, queries, qrels), rng, positives = read_beir(source), random.Random(0), defaultdict(list)
    for query, passage, _ in qrels["train"]:
        positives[query].append(passage)
    for passages in positives.values():
        rng.shuffle(passages)
    train = [(query, passage, 1) for query, passages in positives.items() for passage in passages[:3]]
    write_beir(folder, corpus.items(), queries.items(), qrels | {"train": train})
    (folder / "hidden.json").write_text(json.dumps({query: passages[3:] for query, passages in positives.items()}))
    return folder


def planted(source: Path, folder: Path, num_copies: int = 2, num_queries: int = 4000) -> Path:
    """Some training queries, each positive with unlabelled copies: a seventh of the words dropped, as many swapped."""
    (corpus, queries, qrels), rng, truth = read_beir(source), random.Random(0), defaultdict(list)
    train = rng.sample(qrels["train"], num_queries)
    for query, passage, _ in train:
        for number in range(num_copies):
            words = [word for word in corpus[passage].split()[:200] if rng.random() > 1 / 7]
            for place in (place for place in range(len(words) - 1) if rng.random() < 1 / 7):
                words[place : place + 2] = words[place + 1], words[place]
            corpus[f"{passage}-copy-{number}"] = " ".join(words)
            truth[query].append(f"{passage}-copy-{number}")
    write_beir(folder, corpus.items(), queries.items(), qrels | {"train": train})
    (folder / "hidden.json").write_text(json.dumps(truth))
    return folder


def unplanted(source: Path, folder: Path) -> Path:
    return planted(source, folder, num_copies=0)


def few(source: Path, folder: Path) -> Path:
    return planted(source, folder, num_queries=500)


def joined(source: Path, folder: Path) -> Path:
    """Documents of four answers, each cut to 45 words. Three answers in four then lie beyond the first block."""
    (corpus, queries, qrels), rng = read_beir(source), random.Random(0)
    order = rng.sample(list(corpus), len(corpus))
    documents = {f"doc{start}": order[start : start + 4] for start in range(0, len(order), 4)}
    home = {passage: document for document, passages in documents.items() for passage in passages}
    texts = (
        (key, " ".join(word for passage in passages for word in corpus[passage].split()[:45]))
        for key, passages in documents.items()
    )
    return write_beir(
        folder, texts, queries.items(), {split: [(q, home[p], g) for q, p, g in rows] for split, rows in qrels.items()}
    )


def mask_hidden(run: Path, truth: Path) -> None:
    """The oracle: it trains on the same positives, and the hidden ones are never its negatives, from step 0 on."""
    directory, known = Run(run), json.loads(truth.read_text())
    texts = Published.open(directory.part("texts"))
    dataset = Dataset.load(texts.path)
    train, rows = dataset.split("train"), dict(zip(dataset.corpus.ids, dataset.corpus.originals.tolist(), strict=True))
    masked = [
        sorted({*train.excluded.row(row).tolist(), *map(rows.get, known.get(query, ()))})
        for row, query in enumerate(train.ids)
    ]
    with publish(texts.path, texts.meta) as folder:
        texts.copy_to(folder)
        replace(train, excluded=Ragged.from_lists(masked)).save(folder, "train")
    discard(directory.part("bm25"))
    api.prepare(run)


def share_of_hidden(run: Path, truth: Path) -> dict[str, float]:
    """How much is relevant: of the last generation, of unweighted draws from it, and of the top suspects."""
    known = {query: set(passages) for query, passages in json.loads(truth.read_text()).items()}
    is_hidden = np.array(
        [[passage in known.get(row["query_id"], ()) for passage in row["negative_ids"]] for row in api.negatives(run)]
    )
    suspects = [found.passage_id in known.get(found.query_id, ()) for found in api.suspects(run, 100)]
    return {
        "pool": is_hidden.mean(),
        "drawn": np.average(is_hidden, weights=by_rank(is_hidden)),
        "suspects": np.mean(suspects),
    }
