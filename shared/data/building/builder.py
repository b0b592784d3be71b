"""Collects queries and judgments from any reader, checks them, and writes the splits."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...errors import UserError
from ...settings.schema import DataSettings
from ...storage.pairs import PairTable
from ...storage.ragged import Ragged, Strings
from ..notes import Notes, brief
from ..readers.table import BadRecord
from ..store import Split, query_key
from .passages import Passages, hash_of, made_up_id
from .purpose import Purpose

MAX_HELD_OUT = 1000


class Builder:
    def __init__(self, folder: Path, settings: DataSettings, purpose: Purpose) -> None:
        self.notes = Notes()
        self.passages = Passages(folder, self.notes)
        self.min_grade = settings.min_grade
        self._queries: dict[str | None, dict[str, str]] = defaultdict(dict)  # split (None: any) -> id -> text
        self._judgments: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        self._answers: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._folder, self._purpose = folder, purpose
        self.split_of: dict[str, str] = {}  # where a file of queries says it
        self._scores: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))  # a teacher's
        self._sources: dict[str, str] = {}  # of each split that has a file of its own

    def has_query(self, query: str | None) -> bool:
        return any(query in own if query is not None else own for own in self._queries.values())

    def expect(self, split: str, source: str) -> None:
        self._sources[split] = source

    def split_for(self, query: str | None) -> str:
        return self.split_of.get(query or "", self._purpose.split)

    def add_query(self, split: str | None, query: str | None, text: str) -> str:
        query = query or made_up_id("q", hash_of(text))
        if self._queries[split].setdefault(query, text) != text:
            raise BadRecord(f"the query id {brief(query)!r} already stands for another text. Give each its own id")
        return query

    def add_answers(self, split: str, query: str, answers: list[str]) -> None:
        self._answers[split][query] += (" ".join(answer.split()) for answer in answers)

    def add_scores(self, split: str, query: str, passages: list[str | None], scores: list[float | None]) -> None:
        if scores and len(scores) != len(passages):
            return self.notes.add_here("lists of scores that do not match their passages, not kept")
        pairs = zip(passages, scores, strict=False)
        self._scores[split][query].update((passage, score) for passage, score in pairs if passage and score is not None)

    def judge(self, split: str, query: str, passages: Sequence[str | None], grade: int) -> None:
        grades = self._judgments[split][query]
        for passage in passages:
            if passage is None:
                self.notes.add_here("empty positives or negatives, dropped")
                continue
            if passage in grades:
                is_conflict = (grade >= self.min_grade) != (grades[passage] >= self.min_grade)
                what = "judged both ways, kept as relevant" if is_conflict else "repeated judgments, merged"
                self.notes.add_here(what)
            grades[passage] = max(grade, grades.get(passage, grade))

    def finish(self) -> dict[str, int]:
        """Write the splits, and return the sizes of the corpus and of each."""
        self.passages.finish()
        for split in self._judgments:
            self._queries[split] = self._queries[None] | self._queries[split]
        usable = {split: queries for split in list(self._judgments) if (queries := self._usable(split))}
        purpose = self._purpose
        for split in ("train", "dev", "test") if purpose.holds_out else [purpose.split] * purpose.is_strict:
            if split not in usable and (split in self._judgments or split in self._sources):
                raise UserError(self._why_unusable(split))
        if purpose.keeps_apart:
            self._keep_apart(usable, "test")
        if purpose.holds_out and (len(usable.get("train", ())) > 1 or not purpose.may_be_passages):
            self._hold_out(usable)
        if purpose.keeps_apart:
            self._keep_apart(usable, "dev")
        for split, queries in usable.items():
            self._split(split, queries).save(self._folder, split)
            self._save_scores(split, queries)
        sizes = {f"{split} queries": len(queries) for split, queries in usable.items()}
        return {"passages": len(self.passages.ids)} | sizes

    def _usable(self, split: str) -> list[str]:
        """Training needs a positive. Evaluation keeps every judged query, as trec_eval does."""
        usable, any_positive = [], False
        for query, grades in self._judgments[split].items():
            text = self._queries[split].get(query)
            for passage in grades:
                if passage not in self.passages.rows:
                    self.notes.add("judgments of missing passages", passage)
            has_positive = bool(self._rows_judged(grades, relevant=True))
            if not grades and split != "train":
                self.notes.add("queries without any judgment, dropped", text or query)
            elif not text:
                fate = "dropped" if split == "train" else "scored as 0"
                self.notes.add(f"judged queries that are missing or empty, {fate}", query)
            elif split == "train" and not has_positive:
                self.notes.add("training queries without a positive, dropped", text)
            else:
                usable.append(query)
                any_positive |= has_positive
        return usable if any_positive else []

    def _why_unusable(self, split: str) -> str:
        """With ids from both sides, since the cause is mostly their spelling: `3.0` against `3`."""
        start, texts = (
            f"{self._sources.get(split, f'The {split} split')} has no query with a relevant passage",
            self._queries[split],
        )
        judged = [
            (query, passage)
            for query, own in self._judgments[split].items()
            for passage in own
            if own[passage] >= self.min_grade
        ]
        if not judged:
            return f"{start}: it has no label of {self.min_grade} or more."
        query, passage = judged[0]
        what, own, others = (
            ("passage", passage, self.passages.ids) if texts.get(query) else ("query", query, list(texts))
        )
        nearest = sorted(others[:100_000], key=lambda other: other.removesuffix(".0") != own.removesuffix(".0"))[:3]
        examples = ", ".join(repr(brief(other)) for other in nearest)
        return f"{start}. It names the {what} {brief(own)!r}, but the ids are such as {examples}. Spell them alike."

    def _save_scores(self, split: str, queries: list[str]) -> None:
        scores, rows = self._scores[split], self.passages.rows
        known = [
            (row, self.passages.originals[rows[passage]], score)
            for row, query in enumerate(queries if scores else ())
            for passage, score in scores.get(query, {}).items()
            if passage in rows
        ]
        if known:
            PairTable.of(*zip(*known, strict=True)).save(self._folder, f"{split}.teacher")

    def _keep_apart(self, usable: dict[str, list[str]], other: str) -> None:
        """A query that is trained on would score well whatever the model had learnt."""
        if "train" not in usable or other not in usable:
            return
        texts, theirs = self._queries["train"], {query_key(self._queries[other][query]) for query in usable[other]}
        shared = {query: None for query in usable["train"] if query_key(texts[query]) in theirs}
        for query in shared:
            self.notes.add(f"training queries that also stand in {other}, dropped", texts[query])
        usable["train"] = [query for query in usable["train"] if query not in shared]
        if not usable["train"]:
            raise UserError(
                f"Every training query also stands in {other}, so none is left to train on. Split the data."
            )

    def _hold_out(self, usable: dict[str, list[str]]) -> None:
        """Make a dev split by a hash of the text: the same for every seed, and a repeated query falls on one side."""
        if "train" not in usable:
            raise UserError(f"The data has no training split, only: {', '.join(usable) or 'passages'}. Add one.")
        if "dev" in usable:
            return
        queries, train = self._queries["train"], usable["train"]
        texts = sorted({queries[query] for query in train}, key=hash_of)
        if len(texts) < 2:
            raise UserError("There is one training query and no dev split to choose a model by. Add more queries.")
        held = set(texts[: max(1, min(MAX_HELD_OUT, len(texts) // 10))])
        usable["train"] = [query for query in train if queries[query] not in held]
        usable["dev"] = [query for query in train if queries[query] in held]
        self._queries["dev"] = queries
        self._judgments["dev"] = {query: self._judgments["train"][query] for query in usable["dev"]}
        self._answers["dev"], self._scores["dev"] = self._answers["train"], self._scores["train"]
        self.notes.add("training queries held out for dev", count=len(usable["dev"]))

    def _split(self, split: str, queries: list[str]) -> Split:
        texts = [self._queries[split][query] for query in queries]
        judged = [self._judgments[split][query] for query in queries]
        positives = [self._rows_judged(grades, relevant=True) for grades in judged]
        # Two ids with one text are one question, so each one's positives are no negatives for the other.
        excluded: dict[str, set[int]] = defaultdict(set)
        for text, rows in zip(texts, positives, strict=True):
            excluded[text].update(self.passages.originals[row] for row in rows)
            if (itself := self.passages.row_of_text(text)) is not None:
                excluded[text].add(itself)
        asked = self._queries[split]
        return Split(
            ids=Strings.of(queries),
            texts=Strings.of(texts),
            answers=Strings.of("\n".join(self._answers[split].get(query, ())) for query in queries),
            grades=Ragged.from_lists([list(grades.values()) for grades in judged]),
            judged_ids=Strings.of(passage for grades in judged for passage in grades),
            positives=Ragged.from_lists(positives),
            verified=Ragged.from_lists([self._rows_judged(grades, relevant=False) for grades in judged]),
            excluded=Ragged.from_lists([sorted(excluded[text]) for text in texts]),
            itself=self._in_corpus(dict(zip(queries, texts, strict=True)), positives),
            textless={
                query: own
                for query, own in self._judgments[split].items()
                if own and split != "train" and not asked.get(query)
            },
        )

    def _in_corpus(self, queries: dict[str, str], positives: list[list[int]]) -> dict[str, int]:
        """Passages with a query's id, and its text as their text or title, that are not judged relevant to it."""
        found = {}
        for (query, text), relevant in zip(queries.items(), positives, strict=True):
            if (row := self.passages.rows.get(query)) is None or row in relevant:
                continue
            if query_key(text) in map(query_key, self.passages.texts_of(row)):
                self.notes.add("queries that stand in the corpus, and may not find themselves", query)
                found[query] = row
        return found

    def _rows_judged(self, grades: dict[str, int], relevant: bool) -> list[int]:
        least, rows = self.min_grade, self.passages.rows
        return [rows[passage] for passage, grade in grades.items() if passage in rows and (grade >= least) == relevant]
