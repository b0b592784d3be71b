"""Scoring a model, BM25 or a TREC run against judgments."""

from pathlib import Path

from ..shared.data import trec
from ..shared.data.store import Corpus, Split
from ..shared.errors import UserError
from ..shared.metrics import DEPTH, score_ranking, score_run
from ..shared.options import Options, gather_options, settings_from
from ..shared.ranking import Ranking
from ..shared.settings import Settings
from .inputs import open_dataset, open_encoder


def evaluate(
    data: str | Path | None = None,
    model: str | Path | None = None,
    *,
    run_file: str | Path | None = None,
    qrels: str | Path | None = None,
    split: str = "test",
    settings: Options | None = None,
) -> dict[str, float]:
    """Metrics of `model` (a name, a folder, a run or "bm25") or of `run_file`, on a split of `data` or on `qrels`."""
    if (model is None) == (run_file is None) or (data is None) == (qrels is None) or (model and qrels):
        raise UserError("Give --data with --model or --run-file, or give --qrels with --run-file.")
    chosen = settings_from(gather_options(data=data, model=model, settings=settings))
    if run_file is not None:
        judged = trec.read_qrels(Path(qrels)) if qrels else open_dataset(chosen.data).split(split).qrels
        run = trec.read_run(Path(run_file))
        if judged.keys().isdisjoint(run):
            raise UserError(f"{run_file} has none of the judged queries. Check that it belongs to these judgments.")
        return score_run(judged, run, chosen.data.min_grade)
    dataset = open_dataset(chosen.data)
    queries = dataset.split(split)
    return score_ranking(rank(chosen, queries, dataset.corpus), queries, dataset.corpus, chosen.data.min_grade)


def rank(settings: Settings, split: Split, corpus: Corpus) -> Ranking:
    if settings.model.name == "bm25":
        from ..shared.bm25 import BM25

        return BM25(corpus).search(split, DEPTH, negatives_only=False)

    from ..inferencer.evaluate import evaluation_search
    from ..inferencer.index import plain_index
    from ..inferencer.retrieve import retrieve
    from ..shared.encoder.model import Encoding

    encoding = Encoding(open_encoder(settings.model), token_budget=settings.mining.token_budget)
    search = evaluation_search(encoding.texts(split.texts, "query"), split, corpus)
    retrieve(encoding, plain_index(encoding.encoder.device), corpus, [search], settings.mining.shard_size)
    return search.ranking(corpus)
