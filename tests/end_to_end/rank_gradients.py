"""Run under torchrun by `test_ranks.py`: save each rank's gradient for one batch of each run and budget. With several
ranks, then train the first run while one of them has little memory.
"""

import sys

import torch

from ance.shared.devices.process import exit_if_one_of_several
from ance.shared.model.encoder import Encoder
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.prepared import Prepared
from ance.shared.service.lifecycle import Service
from ance.trainer.batches.sampler import Sampler
from ance.trainer.loop import train
from ance.trainer.step import Learner


def cramp(forward=Encoder.forward):
    def cramped(encoder, tokens, *rest):
        if len(tokens.values) > 70:
            raise torch.OutOfMemoryError
        return forward(encoder, tokens, *rest)

    Encoder.forward = cramped


if __name__ == "__main__":
    with Service(Run(sys.argv[1]), "trainer").running() as service, service.joined() as ranks:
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
        if ranks.rank:
            cramp()
        if ranks.size > 1:
            train(service, ranks)
    exit_if_one_of_several()
