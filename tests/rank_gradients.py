"""Run under torchrun by `test_ranks.py`: save each rank's gradient for one batch, at several token budgets."""

import sys

import torch

from ance.shared.encoder.saved import load_encoder
from ance.shared.generation import Generation
from ance.shared.prepared import Prepared
from ance.shared.process import exit_if_one_of_several
from ance.shared.ranks import joined_ranks
from ance.shared.run.directory import Run
from ance.trainer.drawing import Drawer
from ance.trainer.learner import Learner

if __name__ == "__main__":
    run = Run(sys.argv[1])
    with joined_ranks(exchange_tensors=True) as ranks:
        data, settings, gradients = Prepared.open(run), run.settings(), []
        learner = Learner(load_encoder(data.model, ranks.device), data.tokens, settings, ranks)
        for learner.token_budget in (10_000, 150, 40):
            learner.optimizer.discard_gradients()
            learner.backpropagate(Drawer(data, settings).draw(Generation.load(data.bm25), 0), 0)
            gradients.append(
                torch.cat([p.grad.flatten().cpu() for p in learner.encoder.parameters() if p.requires_grad])
            )
        torch.save(gradients, f"{sys.argv[2]}/{ranks.size}-{ranks.rank}.pt")
    exit_if_one_of_several()
