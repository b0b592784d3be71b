"""Every setting, as one typed tree. `None` means automatic: `automatic.py` decides, and `config.toml` records it."""

import codecs
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Pooling = Literal["mean", "cls", "lasttoken", "max", "mean_sqrt_len_tokens", "weightedmean"]
Metric = Literal["nDCG@10", "RR@10", "R@100", "R@1000", "AP", "AUC"]
Share = Annotated[float, Field(ge=0, le=1)]
Length = Annotated[int, Field(ge=4)]
ROLES = ("query", "positive", "negative", "label", "id", "title", "text", "split", "ignore")
ROLES += ("query_id", "positive_id", "negative_id", "scores", "positive_scores", "negative_scores")


def _columns(value: Any) -> Any:
    """From a list of ROLE=NAME, or one text with commas between them."""
    settings = re.split(rf",\s*(?=(?:{'|'.join(ROLES)})=)", value) if isinstance(value, str) else value or ()
    pairs = [str(setting).partition("=")[::2] for setting in settings]
    if not all(role in ROLES and name for role, name in pairs):
        raise ValueError(f"Write ROLE=NAME, with one of these roles: {', '.join(ROLES)}")
    if len({name for _, name in set(pairs)}) < len(set(pairs)):
        raise ValueError("Give each column one role")
    return settings


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("Name an encoding, such as utf-8, utf-16 or cp1251") from None


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class DataSettings(Section):
    path: str | None = None
    """The data set, as given to `--data`: a folder, a file, another run, `hf:NAME` or `ir:NAME`."""
    corpus: str | None = None
    """A file of passages, as given to `--corpus`."""
    queries: str | None = None
    """A file of queries with ids, as given to `--queries`."""
    qrels: str | None = None
    """A file of judgments or id triples, as given to `--qrels`."""
    dev: str | None = None
    """A file of judgments or pairs for the dev split."""
    test: str | None = None
    """The same for the test split."""
    columns: Annotated[tuple[str, ...], BeforeValidator(_columns)] = ()
    """Roles for columns, each as `ROLE=NAME`, as given to `--column`. Other columns go by their names."""
    label_cut: float | None = None
    """Labels from this one up are relevant, and the rest not. Labels that are fractions need it."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Of the text files. Automatic: UTF-8, UTF-16 or Windows-1252."""
    bm25: Literal["bm25s", "tantivy", "pyserini"] | None = None
    """The engine. Unset: `bm25s`, and `tantivy` from 50,000 passages. `pyserini` needs its extra and Java 21."""
    min_grade: PositiveInt = 1
    """The lowest judgment that makes a passage relevant."""


class ModelSettings(Section):
    name: str | None = None
    """A Hugging Face or sentence-transformers model, by name, `name@revision` or folder, as given to `--model`."""
    passage_tokens: Length | None = None
    """Passages are cut at this length. Automatic: the model's own limit."""
    query_tokens: Length | None = None
    """Queries are cut at this length. Automatic: as passages."""
    pooling: Pooling | None = None
    """Automatic: the model's own; without one, `mean`, or `lasttoken` for a decoder."""
    similarity: Literal["cosine", "dot"] | None = None
    """Automatic: the model's own, else `cosine`."""
    query_prompt: str | None = None
    """Text put before each query. Automatic: the model's own."""
    passage_prompt: str | None = None
    """Text put before each passage. Automatic: the model's own."""
    lower_case: bool | None = None
    """Lower-case all text first. Automatic: as the model does."""
    projection: PositiveInt | None = None
    """Add ANCE's head, a Linear layer this wide and a LayerNorm, if it has none. For `late`: the width, else 128."""
    towers: Annotated[int, Field(ge=1, le=2)] | None = None
    """2 gives queries a copy of the model of their own. Automatic: as many as the model has."""
    scoring: Literal["single", "maxp", "late"] | None = None
    """One vector a text (`single`), a block (`maxp`) or a token (`late`). Automatic: the model's own, else `single`."""
    blocks: PositiveInt | None = None
    """For `maxp`: the most blocks of `model.passage_tokens` that a document is cut into. Automatic: 4."""


class TrainSettings(Section):
    steps: PositiveInt | None = None
    """Updates in all. Automatic: two passes and at least 150; for a retriever, one and at least 30."""
    max_tokens: Length | None = None
    """Training and mining read no more of a text; an export does. Automatic: 256, or a longer length that you set."""
    batch_size: PositiveInt | None = None
    """Queries per update, over all ranks. Automatic: 64 in groups, and otherwise 32, which costs about the same."""
    group: PositiveInt | None = None
    """Queries in a group whose positives are each other's hard negatives; 1 turns groups off. Automatic: 8, or 1."""
    mask_copies: bool | None = None
    """A near copy of a query's positive does not count as its negative. Automatic: on."""
    blend: bool | None = None
    """End by choosing on dev how much of the change from the starting weights to keep. Automatic: on."""
    negatives: PositiveInt = 1
    """Hard negatives per query per step."""
    draw: Literal["rank", "uniform", "simans"] = "rank"
    """`rank` favours the top of a query's list, `uniform` no part, `simans` scores close to the positive's."""
    previous_share: Share = 0.0
    """Share of the negatives drawn from the generation before the adopted one."""
    neighbour_share: Share = 0.0
    """Share of the negatives drawn from the positive's own neighbours."""
    repeat_damping: Share = 0.0
    """How much less likely a query is to draw again what it drew last time; 1 forbids it."""
    loss: Literal["infonce", "mw", "infonce+mw", "pairwise"] = "infonce"
    """`infonce` contrasts within a query, `mw` across all queries, `pairwise` with each hard negative alone."""
    mw_weight: PositiveFloat = 10.0
    """The factor of the Mann-Whitney term in `infonce+mw`."""
    temperature: PositiveFloat | None = None
    """Scores are divided by this. Automatic: 0.1; 1 for dot products; for a retriever, from its cosines' range."""
    optimizer: Literal["adamw", "lamb"] = "adamw"
    """The update rule."""
    lr: PositiveFloat | None = None
    """Peak learning rate. Automatic: from the model's size, and half as much again for a retriever."""
    embedding_lr_factor: PositiveFloat = 5.0
    """The word embeddings learn at this many times the rate, since most words come up in few steps."""
    lr_warmup_steps: NonNegativeInt | None = None
    """Steps over which the rate rises; it then falls linearly. Automatic: a tenth of the steps, at most 5,000."""
    weight_decay: NonNegativeFloat = 0.01
    """On matrices, not on biases and norms."""
    max_grad_norm: PositiveFloat = 1.0
    """Gradients are clipped to this norm."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Replaces every dropout rate of the model while it trains."""
    warm_start_steps: NonNegativeInt | None = None
    """Steps on BM25 negatives before a checkpoint is mined. Automatic: up to a fifth of all, or 0 for a retriever."""
    warm_start_lr: PositiveFloat | None = None
    """Give the warm start a schedule of its own with this peak; `train.lr` then starts afresh after it."""
    patience: PositiveInt | None = None
    """Stop early when this many scored checkpoints in a row have not beaten the best. Unset: never."""
    checkpoint_every: PositiveInt | None = None
    """Automatic: about twice the steps that a refresh takes, from a tenth to half of all, and at most 5,000."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the device has it, fp16 with loss scaling on older GPUs, else fp32."""
    token_budget: PositiveInt | None = None
    """Tokens whose activations a rank holds at once; a larger batch uses gradient caching. Automatic: from memory."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, for when one long text does not fit."""

    @property
    def is_grouped(self) -> bool:
        return (self.group or 1) > 1

    @property
    def queries_a_step(self) -> int:
        return self.batch_size or (64 if self.is_grouped else 32)

    @property
    def passages_a_step(self) -> int:
        """Without the negatives that groups draw, whose number depends on the data."""
        return self.queries_a_step * (1 if self.is_grouped else 1 + self.negatives)


class MiningSettings(Section):
    source: Literal["ance", "bm25", "random"] = "ance"
    """Where negatives come from: the model itself, or a baseline."""
    depth: Annotated[int, Field(ge=1, le=10_000)] = 200
    """Negatives kept per query."""
    lag: NonNegativeInt | None = None
    """Adopt each generation exactly this many checkpoints after its source, reproducibly. Unset: when it appears."""
    max_staleness: NonNegativeInt | None = None
    """The trainer waits rather than use older negatives; a lag must fit. Automatic: three refreshes or checkpoints."""
    precision: Literal["auto", "exact"] = "auto"
    """`auto` mines with the fastest arithmetic that passes the overlap check; `exact` with float32."""
    metric: Metric = "nDCG@10"
    """The dev metric that picks the best model."""
    queries: Literal["all", "next"] | None = None
    """`next` mines only those that the trainer can still reach. Unset: so too from 20,000, but the rest keep a list."""
    partial: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Re-encode only the passages that lately ranked high, and this share of the rest. Unset: the whole corpus."""
    shard_size: PositiveInt | None = None
    """Passages encoded and searched at a time. Automatic: 100,000 on a CPU, 1,000,000 on a GPU."""
    token_budget: PositiveInt | None = None
    """Tokens per encoding batch. Automatic: from the device."""

    @property
    def is_reproducible(self) -> bool:
        return self.lag is not None

    @property
    def take_turns(self) -> bool:
        return self.lag == 0 and self.source == "ance"


class DenoiseSettings(Section):
    teacher: str | None = None
    """A bi-encoder or a cross-encoder, by name or folder, whose scores are evidence of relevance."""
    cross_encoder: str | None = None
    """A cross-encoder, as a second teacher beside a bi-encoder."""
    pair_budget: PositiveInt | None = None
    """New pairs that a cross-encoder scores in each refresh. Unset: an eighth of the texts, and at least 20,000."""
    scores: str | None = None
    """A file of precomputed scores, treated as a teacher's: query, passage, score."""
    clicks: str | None = None
    """A file of logged clicks: query, passage, count."""
    cooccurrences: str | None = None
    """A file of passages seen together: passage, other passage, count."""
    categories: str | None = None
    """A file of category paths: passage, category."""
    verdicts: str | None = None
    """A golden set: query, passage, verdict. Verdicts overrule all evidence."""
    clip: str | None = None
    """A CLIP model, as a teacher that compares a query with a passage's picture."""
    image_model: str | None = None
    """An image encoder, to doubt negatives whose picture looks like a positive's."""
    shared_words: bool = False
    """Doubt negatives that share most of their words with a positive."""
    slope: PositiveFloat = 30.0
    """How sharply a teacher's evidence rises around the centre."""
    centre: float = 0.7
    """The teacher's score at which evidence is one half, where no relative centre applies."""
    relative_centre: NonNegativeFloat = 0.95
    """Put the centre at this share of the teacher's score for the positive; 0 uses `denoise.centre`."""
    floor: Share = 0.01
    """The least weight that evidence can leave."""
    max_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Cap on one negative's share of a query's InfoNCE gradient."""
    drop_above: Annotated[float, Field(gt=0, le=1)] | None = None
    """Give no weight at all to negatives that the teacher scores above this. RocketQA: 0.1."""
    promote_above: Annotated[float, Field(gt=0, le=1)] | None = None
    """Train on negatives that the teacher scores above this as positives. RocketQA: 0.9."""
    verified_epochs: NonNegativeFloat = 0.0
    """Curriculum: epochs on verified negatives only."""
    blend_epochs: NonNegativeFloat = 0.0
    """Curriculum: epochs after those, over which mined negatives take their place."""
    calibrate: bool = False
    """Correct the weights by a small model fitted to the verdicts, afresh for each generation."""


class MachineSettings(Section):
    trainer_ranks: PositiveInt | None = None
    """Trainer processes that `ance run` starts, one per GPU. Automatic: by its share of the work, or one."""
    inferencer_ranks: PositiveInt | None = None
    """Inferencer processes that `ance run` starts. Automatic: one on every GPU, or one."""
    hung_after: PositiveFloat = 900
    """Seconds without progress, outside a declared wait, after which a service counts as hung, and ends."""


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Decides the order of the queries, every draw and the dropout."""
    data: DataSettings = Field(default_factory=DataSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    mining: MiningSettings = Field(default_factory=MiningSettings)
    denoise: DenoiseSettings = Field(default_factory=DenoiseSettings)
    machine: MachineSettings = Field(default_factory=MachineSettings)
