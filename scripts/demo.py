"""`ance demo`: the whole loop, on two cores, in a minute or two."""

import logging
import tempfile
from pathlib import Path

from .. import api
from . import view
from .dashboard.command import write_report
from .demo_data import write_dataset
from .terminal import one_line, table

MODEL = "google/bert_uncased_L-2_H-128_A-2"
SETTINGS = {"model.passage_tokens": 48, "train.steps": 300}
QUERY = "remove a directory and everything in it"

logger = logging.getLogger("ance.demo")


def run_demo(run: Path) -> None:
    logger.info("Teaching %s to find functions of the standard library by their description.", MODEL)
    with tempfile.TemporaryDirectory(prefix="ance-demo-") as data, view.live_view() as show:
        write_dataset(Path(data))
        status = api.run(run, on_status=show, data=data, model=MODEL, settings=SETTINGS)
    if status["state"] != "finished":
        logger.info("Stopped. The same command resumes.")
        return
    num_adopted = sum(refresh["adopted_at_step"] is not None for refresh in status["refreshes"])
    print(f"\nTrained for {status['step']} steps, on {num_adopted} mined generations. On the test queries:\n")
    rows, names = [], ["nDCG@10", "RR@10", "R@100"]
    for label, model in (("BM25", "bm25"), ("untrained", MODEL), ("trained", run)):
        metrics = api.evaluate(run, model)
        rows.append([label, *(f"{metrics[name]:.3f}" for name in names)])
    print(table([["", *names], *rows]))
    print(f'\n$ ance search {run} "{QUERY}"')
    for hit in api.search(run, QUERY, k=5):
        print(f"{hit.score:.3f}  {one_line(hit.id, 80)}")
    print(f"\nOpen {write_report([run])} to see how it learnt.")
