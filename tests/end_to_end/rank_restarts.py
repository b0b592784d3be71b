"""Run under torchrun by `test_ranks.py`: the first attempt's leader dies once all ranks have met."""

import os
import sys
import time
from pathlib import Path

from ance.shared.devices.process import exit_if_one_of_several
from ance.shared.devices.ranks import joined_ranks

if __name__ == "__main__":
    is_first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    time.sleep(0 if is_first or os.environ["RANK"] != "0" else 1)  # so that the others find the dead one's address
    with joined_ranks(exchange_tensors=True) as ranks:
        met = ranks.gather(ranks.rank)
        if is_first:
            time.sleep(60) if ranks.rank else os._exit(1)
        Path(sys.argv[1], str(ranks.rank)).write_text(str(met))
    exit_if_one_of_several()
