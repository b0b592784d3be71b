"""The two services as functions. The supervisor starts each as `python -m ance.api.services NAME RUN REQUEST`."""

import json
import logging
import sys
from pathlib import Path
from typing import Unpack

from ..shared.errors import UserError
from ..shared.options import gather_options
from ..shared.process import collect_garbage_rarely, exit_if_one_of_several
from ..shared.run.directory import Run
from ..shared.run.service import Service
from .request import Request, settings_for

REFUSAL = "ance refuses: "  # starts the line on stderr that explains exit status 2 to the supervisor


def trainer(run: str | Path, **request: Unpack[Request]) -> None:
    """Prepare the run if need be, and train until its last step or until a signal asks to stop."""
    directory, options = Run(run), gather_options(**request)
    service = Service(directory, "trainer")
    if service.is_leader:
        settings_for(directory, options)
    with service.running():
        from .preparing import ensure_prepared

        if service.is_leader:
            ensure_prepared(service, options)

        from ..shared.ranks import joined_ranks
        from ..trainer.loop import train

        with joined_ranks(exchange_tensors=True) as ranks:
            ranks.gather("the leader has prepared the run")
            train(service, ranks)


def inferencer(run: str | Path) -> None:
    """Wait for the run to be prepared, and mine its checkpoints until the last one is scored."""
    with Service(Run(run), "inferencer").running() as service:
        from ..inferencer.loop import mine_checkpoints
        from ..shared.ranks import joined_ranks

        service.wait_until_prepared()
        with joined_ranks(exchange_tensors=False) as ranks:
            mine_checkpoints(service, ranks)


def _main(name: str, run: str, options: str) -> None:
    collect_garbage_rarely()
    logging.getLogger("ance").addHandler(logging.StreamHandler())
    logging.getLogger("ance").setLevel(logging.INFO)
    logging.getLogger("ance").propagate = False
    try:
        trainer(run, settings=json.loads(options)) if name == "trainer" else inferencer(run)
    except UserError as error:
        print(REFUSAL + json.dumps(str(error)), file=sys.stderr)
        sys.exit(2)
    exit_if_one_of_several()


if __name__ == "__main__":
    _main(*sys.argv[1:])
