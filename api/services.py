"""Preparing, and the two services. The supervisor starts each as `python -m ance.api.services NAME RUN REQUEST`."""

import json
import logging
import sys
import time
from pathlib import Path
from typing import Unpack

from ..shared.devices.process import exit_if_one_of_several, own_this_process
from ..shared.errors import Damaged, UserError
from ..shared.prepare.request import settings_for
from ..shared.run.directory import Run
from ..shared.service.lifecycle import Service
from ..shared.settings.options import Request, gather_options

REFUSAL = "ance refuses: "  # starts the line on stderr that explains exit status 2 to the supervisor

logger = logging.getLogger("ance.services")


def prepare(run: str | Path, **request: Unpack[Request]) -> None:
    """Check the data, tokenise it and mine generation 0. On a prepared run, make again whatever part is damaged."""
    from ..shared.prepare.steps import ensure_prepared

    directory, options = Run(run), gather_options(**request)
    settings_for(directory, options)
    with directory.made_or_removed(), Service(directory, "trainer").running() as service:
        ensure_prepared(service, options, repair=True)
    if service.stop.is_requested:
        raise KeyboardInterrupt


def trainer(run: str | Path, **request: Unpack[Request]) -> None:
    """Prepare the run if need be, and train until its last step or until a signal asks to stop."""
    service = Service(Run(run), "trainer")
    if service.is_leader and all(
        value is None or (isinstance(value, dict) and not value) for value in request.values()
    ):
        settings_for(service.run, {})  # a mistyped path makes no folder
    with service.running():  # from here on, a waiting inferencer learns of a refusal
        options = gather_options(**request)

        from ..shared.prepare.steps import ensure_prepared
        from ..trainer.loop import train

        with service.joined() as ranks:
            if service.is_leader:
                ensure_prepared(service, options)
                logger.info("The trainer has %s.", ranks)
            ranks.gather("the leader has prepared the run")
            train(service, ranks)


def inferencer(run: str | Path) -> None:
    """Wait for the run to be prepared, and mine its checkpoints until the last one is scored."""
    with Service(Run(run), "inferencer").running() as service:
        from ..inferencer.loop import mine_checkpoints

        with service.joined() as ranks:
            with service.heartbeat.waiting("the run to be prepared"):
                while not service.run.is_prepared:
                    service.give_up_with_trainer()
                    time.sleep(0.05)
            if service.is_leader:
                logger.info("The inferencer has %s.", ranks)
            mine_checkpoints(service, ranks)


def _prepare_to_train(run: str, **request: Unpack[Request]) -> None:
    with Service(Run(run), "trainer").running() as service:
        from ..shared.devices.device import refuse_unusable_gpus
        from ..shared.prepare.steps import ensure_prepared

        refuse_unusable_gpus()
        ensure_prepared(service, gather_options(**request))


def _main(name: str, run: str, options: str) -> None:
    own_this_process()
    logging.getLogger("ance").addHandler(logging.StreamHandler())
    logging.getLogger("ance").setLevel(logging.INFO)
    logging.getLogger("ance").propagate = False
    try:
        if name == "inferencer":
            inferencer(run)
        else:
            (trainer if name == "trainer" else _prepare_to_train)(run, settings=json.loads(options))
    except Damaged:
        raise  # a restart finds what is whole
    except UserError as error:
        print(REFUSAL + json.dumps(str(error)), file=sys.stderr)
        sys.exit(2)
    exit_if_one_of_several()


if __name__ == "__main__":
    _main(*sys.argv[1:])
