"""Scoring a model, BM25 or a TREC run against judgments."""

import contextlib
import logging
from pathlib import Path

from ..shared.data import trec
from ..shared.data.building.purpose import Purpose
from ..shared.data.ranking import Ranking
from ..shared.data.store import Dataset, Split
from ..shared.errors import UserError
from ..shared.metrics.calibration import Calibration
from ..shared.metrics.measures import DEPTH, score_ranking, score_run
from ..shared.prepare.request import with_donor_settings
from ..shared.run.models import open_encoder, run_of
from ..shared.settings.options import Options, gather_options, locations_of, settings_from
from ..shared.settings.schema import Settings
from ..shared.settings.usage import READING, refuse_unused
from ..shared.storage.frames import Data
from ..shared.storage.outputs import writing
from .inputs import open_dataset

logger = logging.getLogger(__name__)


def evaluate(
    data: Data = None,
    model: str | Path | None = None,
    *,
    run_file: str | Path | None = None,
    corpus: Data = None,
    queries: Data = None,
    qrels: Data = None,
    split: str | None = None,
    save_run: str | Path | None = None,
    drift: bool = False,
    settings: Options | None = None,
) -> dict[str, float]:
    """Metrics of `model` (a name, a folder, a run or "bm25") or of `run_file`, on a split of `data` or on `qrels`."""
    options = gather_options(data=data, corpus=corpus, queries=queries, qrels=qrels, model=model, settings=settings)
    chosen = settings_from(with_donor_settings(options))
    if (model is None) == (run_file is None) or not (chosen.data.path or chosen.data.qrels) or (run_file and save_run):
        raise UserError("Give --data with --model or --run-file, or give --qrels with --run-file.")
    calibration = Calibration.of(chosen.model)
    if drift and not calibration:
        raise UserError("--drift compares with what was saved at export. Give --model a folder from `ance export`.")
    used = {None: (), "bm25": ("data.bm25",)}.get(
        chosen.model.name, ("model.", "mining.shard_size", "mining.token_budget")
    )
    reading = (key for key in READING if key not in {"data.dev", "data.test"} - {f"data.{split or 'test'}"})
    refuse_unused(settings, "this `ance eval`", *reading, *used)
    if run_file is not None:
        return _score_run_file(Path(run_file), chosen, split)
    with writing(save_run, locations_of(chosen)) if save_run else contextlib.nullcontext() as file:
        dataset = open_dataset(chosen.data, Purpose(name := split or "test"))
        judged, ranking = dataset.split(name), _rank(chosen, dataset, name)
        if file:
            file.writelines(line.encode() for line in trec.run_lines(ranking, judged, dataset.corpus))
    _say_what_was_trained_on(chosen.model.name or "", judged)
    metrics, pool = score_ranking(ranking, judged, dataset.corpus, chosen.data.min_grade)
    if calibration:
        metrics |= calibration.check(pool) | (calibration.drift(pool) if drift else {})
    return metrics


def _rank(settings: Settings, dataset: Dataset, name: str) -> Ranking:
    if settings.model.name == "bm25":
        from ..shared.data.bm25.engine import Request
        from ..shared.data.bm25.search import search_bm25

        return search_bm25(dataset, settings.data.bm25, [Request(name, DEPTH)])[0]

    from ..inferencer.scoring.evaluate import rank

    return rank(open_encoder(settings.model), dataset.split(name), dataset.corpus, settings.mining)


def _score_run_file(path: Path, settings: Settings, split: str | None) -> dict[str, float]:
    data, run = settings.data, trec.read_run(path)
    if data.path or data.corpus or data.queries:
        judged = open_dataset(data, Purpose(split or "test")).split(split or "test")
        qrels = judged.qrels
        for query in judged.itself:
            run.get(query, {}).pop(query, None)
    elif split or data.dev or data.test:
        raise UserError("A file of judgments alone has no splits. Leave out --split, data.dev and data.test.")
    else:
        qrels = trec.read_qrels(data)
        if count := sum(query in run.get(query, ()) and query not in qrels[query] for query in qrels):
            logger.info("%d queries find a passage with their own id. If that is the query itself, add --data.", count)
    if qrels.keys().isdisjoint(run):
        raise UserError(f"{path} has none of the judged queries. Check that it belongs to these judgments.")
    if absent := [query for query in qrels if query not in run]:
        logger.info("%d judged queries are not in the run, and score 0, such as %.60r.", len(absent), absent[0])
    return score_run(qrels, run, data.min_grade)


def _say_what_was_trained_on(model: str, judged: Split) -> None:
    trained: dict[Path, Split] = {}
    while (run := run_of(model)) and run.root not in trained:  # a run may have started from another
        trained[run.root], model = Split.load(run.part("texts"), "train"), run.settings().model.name or ""
    if trained:
        count = judged.count_shared(*trained.values())
        warning = " Its scores on those say nothing of new queries." * bool(count)
        logger.info("This model was trained on %d of these %d queries.%s", count, len(judged), warning)
