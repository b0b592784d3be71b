"""Scoring a model, BM25 or a TREC run against judgments."""

import contextlib
from pathlib import Path

from ..shared.calibration import Calibration
from ..shared.data import trec
from ..shared.data.store import Dataset
from ..shared.errors import UserError
from ..shared.metrics import DEPTH, score_ranking, score_run
from ..shared.options import Options, gather_options, locations_of, settings_from
from ..shared.ranking import Ranking
from ..shared.settings import Settings
from .files import writing
from .inputs import open_dataset, open_encoder


def evaluate(
    data: str | Path | None = None,
    model: str | Path | None = None,
    *,
    run_file: str | Path | None = None,
    corpus: str | Path | None = None,
    queries: str | Path | None = None,
    qrels: str | Path | None = None,
    split: str = "test",
    save_run: str | Path | None = None,
    drift: bool = False,
    settings: Options | None = None,
) -> dict[str, float]:
    """Metrics of `model` (a name, a folder, a run or "bm25") or of `run_file`, on a split of `data` or on `qrels`."""
    if (model is None) == (run_file is None) or not (data or qrels) or (run_file and save_run):
        raise UserError("Give --data with --model or --run-file, or give --qrels with --run-file.")
    chosen = settings_from(
        gather_options(data=data, corpus=corpus, queries=queries, qrels=qrels, model=model, settings=settings)
    )
    calibration = Calibration.load(Path(chosen.model.name)) if chosen.model.name else None
    if drift and not calibration:
        raise UserError("--drift compares with what was saved at export. Give --model a folder from `ance export`.")
    if run_file is not None:
        judged = trec.read_qrels(Path(qrels)) if qrels else open_dataset(chosen.data, split).split(split).qrels
        run = trec.read_run(Path(run_file))
        if judged.keys().isdisjoint(run):
            raise UserError(f"{run_file} has none of the judged queries. Check that it belongs to these judgments.")
        return score_run(judged, run, chosen.data.min_grade)
    with writing(save_run, locations_of(chosen)) if save_run else contextlib.nullcontext() as file:
        dataset = open_dataset(chosen.data, split)
        ranking = rank(chosen, dataset, split)
        if file:
            file.writelines(line.encode() for line in trec.run_lines(ranking, dataset.split(split), dataset.corpus))
    metrics, pool = score_ranking(ranking, dataset.split(split), dataset.corpus, chosen.data.min_grade)
    if calibration:
        metrics |= calibration.check(pool) | (calibration.drift(pool) if drift else {})
    return metrics


def rank(settings: Settings, dataset: Dataset, name: str) -> Ranking:
    split, corpus = dataset.split(name), dataset.corpus
    if settings.model.name == "bm25":
        from ..shared.bm25 import search_bm25

        return search_bm25(dataset, settings.data.bm25, [(name, DEPTH, False)])[0]

    from ..inferencer.evaluate import evaluation_search
    from ..inferencer.index import plain_index
    from ..inferencer.retrieve import retrieve
    from ..shared.encoder.encoding import Encoding

    encoding = Encoding(open_encoder(settings.model), token_budget=settings.mining.token_budget)
    search = evaluation_search(encoding.texts(split.texts, "query"), split, corpus)
    retrieve(encoding, plain_index(encoding.encoder.device), corpus, [search], settings.mining.shard_size)
    return search.ranking(corpus)
