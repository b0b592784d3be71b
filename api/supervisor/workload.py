"""How a run's work divides between the services, from its sizes alone."""

from dataclasses import dataclass

from ...shared.run.directory import Run
from ...shared.run.prepared import Prepared
from ...shared.settings.automatic import MINING_SPEED_UP, Sizes
from ...shared.settings.schema import Settings
from ...shared.storage.publish import Published
from ...trainer.batches.odds import drawn_share

# On an H100, BERT-base (12 layers 768 wide) encodes a token in the time that scoring 24,500 pairs takes.
_PAIRS_A_TOKEN = 24_500 / (12 * 768)


@dataclass(frozen=True)
class Workload:
    """In the time that mining takes for one token."""

    step: float
    refresh: float
    steps_a_refresh: float

    @classmethod
    def of(cls, settings: Settings, sizes: Sizes, query: float, passage: float, model: dict) -> "Workload":
        """`query` and `passage` are mean lengths, and `model` is from `facts_of`."""
        train = settings.train
        search = sizes.passages * sizes.queries / (_PAIRS_A_TOKEN * model["num_layers"] * model["width"])
        mining = sizes.queries * query + search if settings.mining.source == "ance" else 0
        step = MINING_SPEED_UP * (train.queries_a_step * query + passages_a_step(settings, sizes) * passage)
        return cls(step, sizes.passages * passage + mining, train.checkpoint_every or 1)

    @classmethod
    def of_run(cls, run: Run) -> "Workload":
        data = Prepared.open(run, verify=False)
        sizes = Sizes(len(data.corpus), len(data.train), len(data.train.positives.values))
        query, passage = (len(own.values) / len(own) for own in (data.tokens.train, data.tokens.passages))
        return cls.of(run.settings(), sizes, query, passage, Published.open(run.part("model")).meta)

    @property
    def trainer_share(self) -> float:
        """If every checkpoint is mined."""
        return 1 / (1 + self.refresh / (self.step * self.steps_a_refresh))


def passages_a_step(settings: Settings, sizes: Sizes) -> float:
    """With about as many negatives as groups will draw."""
    train = settings.train
    drawn = drawn_share(1 - sizes.pairs / sizes.passages, sizes.queries) * train.is_grouped
    return min(sizes.passages, train.passages_a_step + drawn * train.negatives * train.queries_a_step)
