"""A pass over the corpus that is shared among the ranks, and can be resumed at each shard."""

from pathlib import Path

import numpy as np

from ..shared.data.ragged import Ragged
from ..shared.encoder.encoding import Encoding
from ..shared.ranks import Ranks
from ..shared.run.publish import digest_of, discard
from ..shared.run.service import Service
from .backend import Backend
from .retrieve import Search, scan
from .task import Task
from .work import Work, take_in


def scan_shards(
    service: Service,
    ranks: Ranks,
    task: Task,
    backend: Backend,
    encoding: Encoding,
    tokens: Ragged,
    shards: list[np.ndarray],
    searches: list[Search],
) -> None:
    """Leave the hits of all the shards in the leader's searches."""
    work, sizes = Work(service.run), [[len(shard) for shard in shards], [search.hits.shape for search in searches]]
    key = digest_of([task.digest, backend.arithmetic, backend.index, sizes])[:12]
    finished = ranks.from_leader(work.finished(key) if service.is_leader else [])
    done = {shard for saved in finished for shard in saved.meta["shards"]}
    mine = [shard for shard in range(len(shards)) if shard not in done][ranks.rank :: ranks.size]
    total, num_encoded = max(1, sum(len(shards[shard]) for shard in mine)), 0
    on_progress = encoding.on_progress

    def report(num_texts: int) -> None:
        nonlocal num_encoded
        num_encoded += num_texts
        service.heartbeat.advance(done=round(num_encoded / total, 3))
        on_progress(num_texts)

    encoding.on_progress = report
    saved: Path | None = None
    for count, shard in enumerate(mine, 1):
        scan(encoding(tokens, "passage", shards[shard]), shards[shard], backend.index, searches, report)
        if count < len(mine) or not service.is_leader:  # the leader's last goes straight into the result
            previous, saved = saved, work.save(key, mine[:count], searches)
            if previous:
                discard(previous)
    with service.heartbeat.waiting("the other ranks"):
        others = ranks.gather(saved)[1:]
    if service.is_leader:
        for path in [*(found.path for found in finished), *filter(None, others)]:
            take_in(path, searches)
