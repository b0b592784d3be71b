"""Run under torchrun by `test_ranks.py`: save each rank's gradient for one batch of each run and budget."""

import sys

import torch

from ance.shared.devices.process import exit_if_one_of_several
from ance.shared.devices.ranks import joined_ranks
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.prepared import Prepared
from ance.trainer.batches.sampler import Sampler
from ance.trainer.step import Learner

if __name__ == "__main__":
    with joined_ranks(exchange_tensors=True) as ranks:
        for run in map(Run, sys.argv[1:]):
            data, settings, gradients = Prepared.open(run), run.settings(), []
            learner = Learner(data.encoder(ranks.device), data.tokens, settings, ranks)
            for learner.token_budget in (10_000, 150, 40):
                learner.optimizer.discard_gradients()
                learner.backpropagate(Sampler(data, settings).draw(Generation.load(data.bm25), 0), 0)
                gradients.append(
                    torch.cat([p.grad.flatten().cpu() for p in learner.encoder.parameters() if p.requires_grad])
                )
            torch.save(gradients, run.root / f"{ranks.size}-{ranks.rank}.pt")
    exit_if_one_of_several()
