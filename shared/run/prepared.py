"""A prepared run, opened by a service."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.store import Corpus, Dataset, Split, Tokens
from ..errors import Damaged, UserError
from ..settings.schema import ModelSettings
from ..storage.publish import Published
from .directory import Run

if TYPE_CHECKING:
    import torch

    from ..model.encoder import Encoder


@dataclass(frozen=True)
class Prepared:
    corpus: Corpus
    train: Split
    dev: Split
    tokens: Tokens
    model: ModelSettings  # of the starting model, as the run keeps it
    bm25: Published
    max_tokens: int | None  # where training and mining cut texts

    @classmethod
    def open(cls, run: Run, verify: bool = True) -> "Prepared":
        cut = run.settings().train.max_tokens  # refuses what is not a prepared run
        texts, model, tokens, bm25 = (
            open_part(run.part(name), verify) for name in ("texts", "model", "tokens", "bm25")
        )
        open_part(run.part("evidence"), verify)
        dataset = Dataset.load(texts.path)
        splits = dataset.split("train"), dataset.split("dev")
        start = ModelSettings(name=str(model.path))
        return cls(dataset.corpus, *splits, Tokens.load(tokens.path), start, bm25, cut)

    def is_cut(self) -> bool:
        """Whether the model as it is served would read more of some passage or dev query than training does."""
        own = Published.open(Path(self.model.name or "")).meta["settings"]
        tokens = {"passage": self.tokens.passages, "query": self.tokens.dev}
        return self.max_tokens is not None and any(
            own[f"model.{role}_tokens"] > self.max_tokens <= ids.lengths.max() for role, ids in tokens.items()
        )

    def encoder(self, device: "torch.device") -> "Encoder":
        """The starting model, reading as much of a text as `tokens` holds."""
        from ..model.saved.loading import load_encoder

        return load_encoder(self.model, device).cut_at(self.max_tokens)


def open_part(path: Path, verify: bool = True) -> Published:
    try:
        return Published.open(path).verify() if verify else Published.open(path)
    except (Damaged, FileNotFoundError) as error:
        reason = error.finding if isinstance(error, Damaged) else f"{path} is missing"
        raise UserError(f"{reason}. Run `ance prepare {path.parents[1]}` to make it again from its source.") from None
