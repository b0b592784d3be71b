"""What each step adds to the heartbeat and to the log of steps."""

from ..shared.service.lifecycle import Service
from ..shared.storage.events import EventWriter


class Progress:
    def __init__(self, service: Service) -> None:
        self._heartbeat = service.heartbeat
        self._log = EventWriter(service.run.log("steps")) if service.is_leader else None
        self.seconds_per_step = self._seconds_trained = 0.0

    def record(self, seconds: float, seconds_waited: float, **fields: float | None) -> None:
        self.seconds_per_step += (seconds - self.seconds_per_step) * (0.05 if self.seconds_per_step else 1)
        self._seconds_trained += seconds
        totals = {"seconds_trained": self._seconds_trained, "seconds_waited": seconds_waited}
        self._heartbeat.advance(**fields, **totals, seconds_per_step=self.seconds_per_step)
        if self._log:
            self._log.write("step", **fields, seconds=round(seconds, 5))

    def close(self) -> None:
        if self._log:
            self._log.close()
