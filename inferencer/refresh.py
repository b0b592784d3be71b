"""One task: load a model, search the corpus for the dev and training queries, and make a generation of it."""

import time
from dataclasses import asdict

from ..shared.data.answers import search_depth
from ..shared.devices.ranks import Ranks
from ..shared.errors import Diverged
from ..shared.metrics.calibration import Distribution
from ..shared.metrics.measures import Pool
from ..shared.model.saved.saving import load_weights
from ..shared.run.policy import Task
from ..shared.run.state import Score
from ..shared.service.cores import Cores
from ..shared.service.lifecycle import Service
from .generations import CANDIDATE_DEPTH, Generations
from .results import Outcome
from .scoring.evaluate import evaluation_search
from .scoring.judge import Judge
from .search.precision import Precision
from .search.shards import Interrupted
from .search.top_k import Search
from .workbench import Workbench


class Refresher:
    def __init__(self, service: Service, ranks: Ranks, cores: Cores) -> None:
        self._bench = bench = Workbench(service, ranks, cores)
        self._judge, self._generations = Judge(bench), Generations(service, bench.data, ranks.device)

    def __call__(self, task: Task) -> Outcome | None:
        """Only the leader gets the outcome, and none comes of a task that gives way to mining."""
        self._bench.began = time.time()
        try:
            if task.model == "blend":
                return self._judge.blend(task)
            return self._judge(task) if task.is_exact else self._refresh(task)
        except Interrupted:
            return None
        except FloatingPointError as error:
            if task.is_exact or not self._bench.give_up_approximating():
                raise Diverged(f"at step {task.step} {error}") from None
            raise  # on all ranks alike, the next start mines in float32

    def _refresh(self, task: Task) -> Outcome | None:
        """In the fastest arithmetic, at the length that training uses."""
        bench = self._bench
        load_weights(bench.encoder, bench.work.model_for(task))
        data, mining, precision = bench.data, bench.settings.mining, bench.mining_precision()
        encoding = bench.encoding(precision)
        searches = [evaluation_search(encoding(data.tokens.dev, "query"), data.dev, data.corpus)]
        queries, rows = self._generations.queries_for(task), self._generations.passages_for(task)
        if task.generation:
            depth = max(search_depth(data.train, mining.depth), mining.depth * CANDIDATE_DEPTH * bool(mining.partial))
            asking = [encoding(data.tokens.train, "query", queries)]
            if bench.settings.train.neighbour_share:
                positives = data.train.positives.values[data.train.positives.offsets[queries]]
                asking.append(bench.encoder.scorer.as_queries(encoding(data.tokens.passages, "passage", positives)))
            searches += [Search.of_split(vectors, data.train, data.corpus, depth, True, queries) for vectors in asking]
        bench.scan(task, precision, encoding, data.tokens.passages, rows, searches)
        bench.token_budget = encoding.token_budget
        if not bench.service.is_leader:
            return None
        generation, details = self._generations.make(task, searches, queries) if task.generation else (None, {})
        score = None
        if len(rows) == len(data.corpus.distinct):  # among a part that holds all its positives, dev would look too good
            score, pool = self._score(task, searches[0], precision)
            details["distribution"] = asdict(Distribution.of(pool))
        more = {"arithmetic": precision.arithmetic, "overlap": precision.overlap, "hardness": details.get("hardness")}
        return Outcome(bench.result(task, score, len(rows), **more), details, generation)

    def _score(self, task: Task, dev: Search, precision: Precision) -> tuple[Score, Pool]:
        """Step 0's is made exact at once where it can be, which saves a pass of its own."""
        bench, tokens = self._bench, self._bench.data.tokens
        is_rounded = precision.is_approximate and precision.index != "faiss-candidates"
        settles = is_rounded and not task.step and not bench.is_cut and bench.may_settle
        metrics, pool = bench.settled(dev, bench.encoder, tokens.dev, tokens.passages) if settles else bench.scored(dev)
        is_approximate = (precision.is_approximate or bench.is_cut) and not settles
        return Score(metrics, is_approximate, standing=metrics[bench.settings.mining.metric]), pool
