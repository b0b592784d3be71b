"""How a process of ance's own starts and ends. A program that imports ance is left as it is."""

import atexit
import functools
import gc
import os
import sys
import threading
import time

SUPERVISOR_VARIABLE = "ANCE_SUPERVISOR_PID"

_is_own = threading.Event()


def own_this_process() -> None:
    """Importing torch and transformers makes millions of objects, and a third of that time would go to walking them."""
    _is_own.set()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def may_end_itself() -> bool:
    return _is_own.is_set() or "TORCHELASTIC_RUN_ID" in os.environ


def exit_if_one_of_several() -> None:
    """For a rank whose work is done. Left to wind down, Python now and then aborts in one of gloo's threads."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


@functools.cache
def die_with_launcher() -> None:
    """A service whose supervisor or torchrun was killed must not live on, holding a lock and a GPU."""
    if SUPERVISOR_VARIABLE not in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    parent = int(os.environ.get(SUPERVISOR_VARIABLE, os.getppid()))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
