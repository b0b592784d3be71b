"""The arithmetic that each step is mined in. One that overflows, or strays too far, is given up from that step on."""

import logging
from dataclasses import asdict

from ...shared.devices.device import describe
from ...shared.devices.ranks import Ranks
from ...shared.model.encoder import Encoder
from ...shared.service.choices import Choices
from ...shared.service.lifecycle import Service
from .precision import Precision, Sample, choose_precision

logger = logging.getLogger(__name__)


class Fallback:
    """The leader decides, with the weights that `encoder` holds at the time."""

    def __init__(self, service: Service, ranks: Ranks, encoder: Encoder, sample: Sample) -> None:
        self._ranks, self._encoder, self._sample = ranks, encoder, sample
        self._settings, self._choices = service.run.settings().mining, Choices(service)
        self._key = f"{self._settings.precision} back end on {describe(ranks.device)}"
        self._first: Precision | None = None

    def at(self, step: int) -> Precision:
        return self._ranks.from_leader(self._at(step) if self._ranks.rank == 0 else None)  # type: ignore

    def give_up(self, failed: Precision, step: int, reason: str, is_too_coarse: bool) -> None:
        if self._ranks.rank == 0:
            # bf16 has the range of float32, so it may mend an overflow, but it is coarser than fp16.
            kinds = [failed.kind, *["bf16"] * (failed.kind == "fp16" and is_too_coarse)]
            kinds += [kind for own in self._later() if own["step"] <= step for kind in own["without"]]
            chosen = choose_precision(self._encoder, self._sample, self._settings, without=kinds)
            logger.warning("Mining in %s %s. Going on in %s.", failed.arithmetic, reason, chosen.arithmetic)
            change = {"step": step, "without": kinds, "precision": asdict(chosen)}
            self._choices.set(f"{self._key}, later", [*self._later(), change])

    def _at(self, step: int) -> Precision:
        """In a reproducible run the first choice stands across restarts."""
        if later := [own for own in self._later() if own["step"] <= step]:
            return Precision(**later[-1]["precision"])
        if not self._first:
            stored = self._settings.is_reproducible and self._choices.get(self._key)
            self._first = (
                Precision(**stored) if stored else choose_precision(self._encoder, self._sample, self._settings)
            )
            self._choices.set(self._key, asdict(self._first))
        return self._first

    def _later(self) -> list[dict]:
        return self._choices.get(f"{self._key}, later") or []
