"""The kinds of scoring. Each says how a text becomes vectors, how those are scored, and how they are searched."""

from .late import Late
from .maxp import MaxP
from .single import Scorer

SCORERS: dict[str, type[Scorer]] = {"single": Scorer, "maxp": MaxP, "late": Late}
