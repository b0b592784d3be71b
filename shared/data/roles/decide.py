"""The role of every column of a table. Where a column that could change the meaning has none, this refuses."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...settings.schema import DataSettings
from ..readers.table import BadRecord, Part, Record, Table, plain_name
from . import vocabulary as names
from .doubts import doubt_about
from .headerless import names_for
from .sample import Column, columns_of, listed
from .values import as_number, as_text, quoted

# What the user's word for a column means in each kind of table.
_AS_ASKED: dict[Part, dict[str, str]] = {
    "corpus": {"id": "id", "positive_id": "id", "text": "text", "positive": "text", "title": "title"},
    "queries": {"id": "id", "query_id": "id", "text": "text", "query": "text", "split": "split"},
    "examples": {"id": "positive_id", "text": "positive"},
}


@dataclass(frozen=True)
class Roles:
    part: Part
    columns: dict[str, list[str]]  # by role
    unused: list[str]
    lists_as_text: list[str]
    fields: list[str]  # used, and within another column
    constant: dict[str, Any]  # unused, with the one value that each has had so far; None if it is empty

    def one(self, role: str) -> str | None:
        return next(iter(self.columns.get(role, ())), None)

    def __str__(self) -> str:
        used = ", ".join(f"{role} ← {listed(own, 4)}" for role, own in self.columns.items())
        unused = ", ".join(quoted(name)[1:-1] for name in self.unused[:12]) + ", …" * (len(self.unused) > 12)
        return f"{used}; not used: {unused}" if unused else used


@dataclass
class Context:
    """What is known beside the table itself."""

    settings: DataSettings
    has_ids: bool = False  # the data has files of queries or judgments, tied together by ids
    is_query_id: Callable[[str], bool] = lambda _: False
    is_passage_id: Callable[[str], bool] = lambda _: False
    wants_one_text: str | None = None  # "query" or "passage": of each record, whatever the table holds
    found: set[str] = field(default_factory=set)  # the settings of `data.columns` that have named a column


def decide(part: Part, table: Table, records: list[Record], context: Context) -> Roles:
    """`records` are the first ones, and all have the same columns."""
    choice = _Choice(part, table, columns_of(records), context)
    choice.for_examples() if part == "examples" else choice.for_texts()
    unused = [
        column for column in choice.columns if column.name not in choice.roles or choice.roles[column.name] == "ignore"
    ]
    by_role: dict[str, list[str]] = {}
    for name, role in choice.roles.items():
        by_role.setdefault(role, []).append(name)
    by_role.pop("ignore", None)
    written = [
        own.name
        for own in choice.columns
        if own.has_lists_as_text and not own.is_data_as_text and part == "examples" and own not in unused
    ]
    fields = [own.name for own in choice.nested if choice.roles.get(own.name, "ignore") != "ignore"]
    within = {name.rpartition(".")[0] for name in fields}
    constant = {
        own.name: next(iter(own.items), None)
        for own in choice.free
        if part == "examples" and (not own.items or all(cell == own.items[0] for cell in own.cells))
    }
    return Roles(part, by_role, [own.name for own in unused if own.name not in within], written, fields, constant)


def holds_examples(table: Table, records: list[Record], context: Context) -> bool:
    """For a file that may as well hold passages alone."""
    choice = _Choice("examples", table, columns_of(records), context)
    asks = choice.of("query", "query_id") or any(own.plain in names.QUERY + names.QUERY_ID for own in choice.free)
    return bool(asks) and len(choice.columns) > 1


class _Choice:
    def __init__(self, part: Part, table: Table, columns: list[Column], context: Context) -> None:
        self.part, self.table, self.columns, self.context = part, table, columns, context
        self.roles: dict[str, str] = {}
        self.nested = [inner for column in columns for inner in column.fields()] if part == "examples" else []
        for setting in context.settings.columns:
            asked, _, name = setting.partition("=")
            role = asked if asked == "ignore" else _AS_ASKED[part].get(asked, asked if part == "examples" else None)
            if context.wants_one_text == "query" and asked in ("query", "positive"):
                role = "text" if asked == "query" else "ignore"
            elif context.wants_one_text and not role:
                role = "ignore"
            named = [own for own in columns + self.nested if own.name == name]
            for column in (named or [own for own in columns if own.plain == plain_name(name)])[:1] if role else ():
                self.roles[column.name] = role or ""
                context.found.add(setting)
        self.asked = set(self.roles)
        if not table.has_header and not set(self.roles.values()) - {"ignore"} and self.free:
            guessed = names_for(part, self.free, "/".join(Path(table.source.lower()).parts[-2:]), context.has_ids)
            for column, name in zip(self.free, guessed or (), strict=False):
                column.plain, column.stem = name, name.rstrip("0123456789")

    @property
    def free(self) -> list[Column]:
        """Those without a role, of their own or for the passages within them."""
        used = {
            own.name.rpartition(".")[0] for own in self.nested if self.roles.get(own.name) in ("positive", "negative")
        }
        return [column for column in self.columns if column.name not in self.roles and column.name not in used]

    def of(self, *roles: str) -> list[Column]:
        return [column for column in self.columns + self.nested if self.roles.get(column.name) in roles]

    def take(self, role: str, known: tuple[str, ...]) -> None:
        """The one with the earliest of these names, unless the role is filled."""
        found = [column for name in known for column in self.free if column.plain == name]
        if found and not self.of(role):
            self.roles[found[0].name] = role

    def take_all(self, role: str, known: tuple[str, ...]) -> None:
        self.roles |= {column.name: role for column in self.free if column.stem in known}

    def for_texts(self) -> None:
        is_corpus, wanted = self.part == "corpus", self.context.wants_one_text
        if wanted:
            passages = (*names.PASSAGE, *names.POSITIVES, *names.ANSWERS)
            self.take("text", names.QUERY + passages if wanted == "query" else passages + names.QUERY)
            if wanted == "query" or any(column.plain in names.ANSWERS + names.QUERY for column in self.of("text")):
                self.roles |= {column.name: "ignore" for column in self.free if column.plain == "title"}
        self.take("id", names.OWN_ID + (names.PASSAGE_ID if is_corpus else names.QUERY_ID))
        self.take("text", names.PASSAGE if is_corpus else ("text", *names.QUERY))
        for role in ("title", "image") if is_corpus else ("split",):
            self.take(role, (role,))
        if missing := [role for role in ("text", *["id"] * (not is_corpus)) if not self.of(role)]:
            self._refuse_for_lack(*missing)

    def for_examples(self) -> None:
        self.take("query_id", names.QUERY_ID)
        self.take("query", names.QUERY)
        self._take_passages()
        self._take_labels()
        self.take("split", names.SPLIT)
        self._take_title()
        passages = self.of("positive", "negative", "positive_id", "negative_id")
        for column in self.of("positive", "negative"):
            if column.is_numeric and column.name not in self.asked:
                self._refuse(column, "numbers or ids, not texts", "label")
        query = next(iter(self.of("query", "query_id")))
        is_sure = all(
            (own.plain != "text" and not own.is_unspaced) or own.name in self.asked for own in self.of("positive")
        )
        is_judged = any(self.of("label", "negative", "negative_id")) or all(
            own.stem in names.POSITIVES + names.POSITIVE_IDS for own in passages
        )
        inner = [own for own in self.nested if own.name not in self.roles and self._matters(own)]
        for column in self.free + inner:
            is_answers = column.plain in ("answer", "answers") and column.is_list
            if not is_answers and (doubt := doubt_about(column, query, passages, is_sure, is_judged)):
                self._refuse(column, *doubt)

    def _take_passages(self) -> None:
        if not self.of("positive"):
            self.take_all("positive", names.POSITIVES)
        self.take_all("positive_id", names.POSITIVE_IDS if not self.of("positive_id") else ())
        self.take("positive_id", names.PASSAGE_ID)
        if not any(
            column.is_list for column in self.of("positive_id")
        ):  # beside a list of ids, an answer is no passage
            self.take("positive", (*names.DOCUMENTS, *names.ANSWERS, "text"))
        self.take_all("negative", names.NEGATIVES)
        self.take_all("negative_id", names.NEGATIVE_IDS)
        context = self.context
        tests = {"query": context.is_query_id, "positive": context.is_passage_id, "negative": context.is_passage_id}
        for role, is_id in tests.items():
            for column in self.of(role) if not self.of(f"{role}_id") else ():
                if column.most(lambda item, is_id=is_id: isinstance(item, str | int) and is_id(as_text(item))):
                    self.roles[column.name] = f"{role}_id"
        if missing := [role for role in ("query", "positive") if not self.of(role, f"{role}_id")]:
            self._refuse_for_lack(*missing)
        texts = self.of("positive")  # the id of a lone text is kept; lists of texts and negatives bring their own
        has_own = len(texts) > 1 or any(column.is_list or column.fields() for column in texts)
        for column in self.of(*["positive_id"] * has_own, *["negative_id"] * bool(self.of("negative"))):
            self.roles[column.name] = "ignore"

    def _take_labels(self) -> None:
        has_negatives = any(column.items for column in self.of("negative", "negative_id"))
        if not self.of("negative", "negative_id"):
            self.take("label", (*names.LABEL, *names.SCORE))
        if has_negatives:
            self.take("positive_scores", names.POSITIVE_SCORES)
        elif self.context.settings.label_cut is not None:
            self.take("label", names.POSITIVE_SCORES)
        self.take("negative_scores", names.NEGATIVE_SCORES)
        for column in self.free:  # beside negatives or a label, a score is a teacher's and not a judgment
            is_named = column.plain in (*names.SCORE, *("label", "labels") * (has_negatives and _has_fractions(column)))
            if is_named and (self.of("label") or not column.is_binary) and (has_negatives or self.of("label")):
                self.roles[column.name] = "scores" if column.is_list and not self.of("scores") else "ignore"
        for column in self.of("label"):
            if _has_fractions(column) and self.context.settings.label_cut is None:
                raise BadRecord(
                    f"{quoted(column.name)} holds fractions. Say from where a passage is relevant, with --set "
                    f"data.label_cut=0.5, or give {_option('ignore', column)} if all are"
                )

    def _take_title(self) -> None:
        """An answer's table may well give the title of its question."""
        texts = self.of("positive")
        if len(texts) != 1 or texts[0].is_list or texts[0].fields():
            for column in self.of("title"):
                raise BadRecord(
                    f"{quoted(column.name)} can be the title of one passage a row, but these rows have several"
                )
        elif texts[0].plain not in names.ANSWERS:
            self.take("title", ("title",))
        for title in self.of("title"):
            if title.name not in self.asked and any(_is_reworded(title, query) for query in self.of("query")):
                self._refuse(title, "the query's title, not the passage's", "title")
        self.roles |= {column.name: "ignore" for column in self.free if column.plain == "title"}

    def _matters(self, inner: Column) -> bool:
        """A record within a column has fields of its own. A score is no label under `positive_ctxs`."""
        outer = next(column for column in self.columns if inner.name.startswith(f"{column.name}."))
        if outer.name not in self.roles:
            return True
        key = plain_name(inner.name[len(outer.name) :])
        is_stated = outer.stem in names.POSITIVES + names.NEGATIVES or self.of("label")
        is_own = key in (*names.OWN_ID, *names.PASSAGE_ID, *names.PASSAGE, "title") or (
            is_stated and not inner.is_binary
        )
        is_score = is_stated and "score" in key
        return self.roles.get(outer.name) in ("positive", "negative") and not is_own and not is_score

    def _refuse(self, column: Column, looks: str, role: str) -> None:
        raise BadRecord(
            f"the column {quoted(column.name)} looks like {looks}, which would change what the data means. Give "
            f"{_option(role, column)} or another role, or {_option('ignore', column)}. {self._found()}"
        )

    def _refuse_for_lack(self, *roles: str) -> None:
        what, example = " and the ".join(roles), " ".join(f"--column {role}=NAME" for role in roles)
        if self.part == "corpus" and not self.table.part and not self.context.wants_one_text:
            example += " for passages, or --column query=NAME --column positive=NAME for pairs"
        if self.table.has_header:
            raise BadRecord(f"cannot tell which column is the {what}. Give {example}. {self._found()}")
        ids = " For ids, give --corpus and --queries as well." * (self.part == "examples" and not self.context.has_ids)
        raise BadRecord(
            f"cannot tell which column is the {what}. Give {example}, with names from the first row if that is a "
            f"header, or else numbers from 1.{ids} {self._found()}"
        )

    def _found(self) -> str:
        if self.table.has_header:
            return f"The columns are {listed([column.name for column in self.columns])}"
        return f"The first row is {listed([column.cells[0] for column in self.columns], 6)}"


def _option(role: str, column: Column) -> str:
    return f"--column {shlex.quote(f'{role}={column.name[:80]}')}"


def _has_fractions(column: Column) -> bool:
    return any((as_number(item) or 0) % 1 for item in column.items)


def _is_reworded(title: Column, query: Column) -> bool:
    rows = (
        [set(re.findall(r"\w+", str(cell).lower())) for cell in row]
        for row in zip(title.cells, query.cells, strict=True)
    )
    return sum(len(ours & theirs) > 0.6 * len(ours | theirs) for ours, theirs in rows) * 2 > len(title.cells)
