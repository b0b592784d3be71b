"""Default runs at full size on simulated cards. `python tests/protocol/cards.py` prints the table in the manual."""

import math

from simulator import Machine, Simulation

from ance.api.supervisor.shares import share_out
from ance.api.supervisor.workload import Workload
from ance.inferencer.scoring.rescore import THRESHOLD_DEPTH, may_settle
from ance.inferencer.search.shards import num_shards_for
from ance.shared.run.schedule import Schedule
from ance.shared.settings.automatic import Sizes, resolve
from ance.shared.settings.schema import Settings

BERT_BASE = {"settings": {}, "width": 768, "num_layers": 12, "is_retriever": False}
TOKENS_A_SECOND = 2.49e6  # mining, on one H100
FLOAT32 = 15.5  # times as slow, there
SECONDS_A_QUERY = 2e-5  # that the leader takes to track and publish its negatives

# Sizes, dev queries, and the mean tokens of a query and of a passage.
SETS = {
    "MS MARCO": (Sizes(8_800_000, 500_000, 530_000), 7000, 9, 80),
    "Natural Questions": (Sizes(21_000_000, 59_000, 59_000), 6500, 12, 140),
    "MedQuAD": (Sizes(15_825, 11_247, 12_771), 1650, 15, 170),
}


def simulate(name, num_cards):
    """The simulation, the trainer's cards, and the share of the cards' time that was work."""
    sizes, num_dev, query, passage = SETS[name]
    settings = resolve(Settings(), sizes, BERT_BASE)
    work = Workload.of(settings, sizes, query, passage, BERT_BASE)
    trainer, inferencer = share_out(settings, list(map(str, range(num_cards))), 16, work.trainer_share).values()
    own, corpus = inferencer.num_ranks - inferencer.num_guests, sizes.passages * passage
    rescored = num_dev * THRESHOLD_DEPTH * passage
    exact = corpus + FLOAT32 * rescored if may_settle(settings.mining, sizes.passages, num_dev, 1) else FLOAT32 * corpus
    count = num_shards_for(sizes.passages, num_cards, own, can_wait=False)
    step, refresh = work.step / TOKENS_A_SECOND, work.refresh / TOKENS_A_SECOND
    machine = Machine(step, refresh, trainers=trainer.num_ranks, inferencers=own, num_guests=inferencer.num_guests)
    machine.num_shards, machine.exact_cost = math.ceil(sizes.passages / 1e6 / count) * count, exact / work.refresh
    machine.num_shards *= 16 if trainer.is_shared else 1  # a card's slices of time are short
    machine.publishing, machine.is_shared = SECONDS_A_QUERY * sizes.queries / refresh, trainer.is_shared
    run = Simulation(Schedule.of(settings), machine).run()
    return run, trainer.num_ranks, run.card_seconds / (num_cards * run.now)


if __name__ == "__main__":
    for name in SETS:
        for num_cards in (1, 2, 4, 8):
            run, trainers, busy = simulate(name, num_cards)
            print(f"{name}, {num_cards} cards, {trainers} training: {run.now / 60:.1f} min, {busy:.0%} busy,", end=" ")
            print(f"{len(set(run.trained_on.values())) - 1} generations")
