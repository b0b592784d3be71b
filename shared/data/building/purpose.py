"""What data is read for, which decides what is held out and what is refused."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Purpose:
    """By default, to evaluate on `split`."""

    split: str  # that of the examples which name none
    keeps_apart: bool = False  # queries of dev and test leave training
    holds_out: bool = False  # some training queries become dev, if there is none
    may_be_passages: bool = False  # a lone file need not hold queries
    is_strict: bool = True  # a split that is needed, and matches nothing, is refused

    @classmethod
    def to_train(cls) -> "Purpose":
        return cls("train", keeps_apart=True, holds_out=True)

    @classmethod
    def to_mine(cls, split: str) -> "Purpose":
        return cls(split, keeps_apart=split == "train")

    @classmethod
    def to_search(cls) -> "Purpose":
        return cls("test", may_be_passages=True, is_strict=False)

    @classmethod
    def to_inspect(cls) -> "Purpose":
        return cls("train", keeps_apart=True, holds_out=True, may_be_passages=True)
