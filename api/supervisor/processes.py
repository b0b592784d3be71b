"""The processes of one supervised service: one for each rank, which live and die together."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time

from ...shared.devices.process import SUPERVISOR_VARIABLE
from ...shared.run.directory import Run
from ...shared.service.lending import CORES_VARIABLE, GUESTS_VARIABLE, SHARING_VARIABLE
from ...shared.settings.options import Options
from .. import services
from .shares import Share

logger = logging.getLogger(__name__)


class Processes:
    def __init__(self, name: str, run: Run, options: Options, share: Share) -> None:
        self.refusal: str | None = None
        environment = os.environ | {
            SUPERVISOR_VARIABLE: str(os.getpid()),
            CORES_VARIABLE: str(share.num_threads_alone),
            GUESTS_VARIABLE: str(share.num_guests),
            SHARING_VARIABLE: str(int(share.is_shared)),
            "OMP_NUM_THREADS": str(share.num_threads),
            "MKL_NUM_THREADS": str(share.num_threads),
            "OPENBLAS_NUM_THREADS": str(share.num_threads),
            "CUDA_VISIBLE_DEVICES": ",".join(share.gpus),
            "WORLD_SIZE": str(share.num_ranks),
            "LOCAL_WORLD_SIZE": str(share.num_ranks),
        }
        if share.num_ranks > 1:
            environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
        self._ranks = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", services.__name__, name, str(run.root), json.dumps(options)],
                env=environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C reaches only the supervisor, which then stops its children in order
            )
            for rank in range(share.num_ranks)
        ]
        self._relays = [threading.Thread(target=self._relay, args=[rank], daemon=True) for rank in self._ranks]
        for relay in self._relays:
            relay.start()

    def poll(self) -> int | None:
        """None while they run. If one rank fails, the others are killed."""
        statuses = [rank.poll() for rank in self._ranks]
        failure = next(filter(None, statuses), 0)
        if None in statuses and not failure:
            return None
        self.finish(time.monotonic())
        return failure

    def ask_to_stop(self) -> None:
        for rank in self._ranks:
            rank.terminate()

    def finish(self, deadline: float) -> None:
        for rank in self._ranks:
            try:
                rank.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                rank.kill()
                rank.wait()
        for relay in self._relays:
            relay.join(1)

    def _relay(self, rank: "subprocess.Popen[bytes]") -> None:
        assert rank.stdout
        with rank.stdout:
            for raw in rank.stdout:
                line = raw.decode(errors="replace").rstrip()
                if line.startswith(services.REFUSAL):
                    self.refusal = json.loads(line.removeprefix(services.REFUSAL))
                else:
                    logger.info("%s", line)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
