"""JSON documents that hold a whole data set: SQuAD's, LlamaIndex's for fine-tuning, and pandas'."""

from collections.abc import Iterable

from ...errors import UserError
from .table import Part, Record, Table


def tables_in(document: Record, source: str, encoding: str) -> list[Table]:
    data = document.get("data")
    try:
        if document.keys() >= {"queries", "corpus", "relevant_docs"}:
            parts = _llama_index(document)
        elif (
            isinstance(data, list)
            and data
            and all(isinstance(article, dict) and "paragraphs" in article for article in data)
        ):
            parts = _squad(data)
        elif _is_by_column(document):
            rows = {key: None for column in document.values() for key in column}
            records = ({name: column.get(key) for name, column in document.items()} for key in rows)
            return [Table(source, "record", enumerate(records, 1), encoding=encoding)]
        else:
            return [Table(source, "record", [(1, document)], encoding=encoding)]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{source} starts as SQuAD's or LlamaIndex's JSON does, but goes on otherwise ({error!r:.60})."
        ) from None
    return [Table(source, "record", enumerate(rows, 1), encoding=encoding, part=part) for part, rows in parts.items()]


def _is_by_column(document: Record) -> bool:
    """As pandas writes a table by default."""
    return all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in document.values())


def _llama_index(document: Record) -> dict[Part, Iterable[Record]]:
    queries, judged = document["queries"], document["relevant_docs"]
    return {
        "corpus": [{"id": key, "text": text} for key, text in document["corpus"].items()],
        "examples": [
            {"query_id": key, "query": queries.get(key), "positive_ids": judged.get(key, [])}
            for key in queries | judged
        ],
    }


def _squad(articles: list[Record]) -> dict[Part, Iterable[Record]]:
    """A question that 2.0 calls impossible has no positive, and is counted among those dropped."""
    corpus, examples = [], []
    for article in articles:
        for paragraph in article["paragraphs"]:
            corpus.append({"title": (article.get("title") or "").replace("_", " "), "text": paragraph["context"]})
            for asked in paragraph["qas"]:
                positives = [] if asked.get("is_impossible") else corpus[-1:]
                examples.append({"query_id": asked.get("id"), "query": asked["question"], "positives": positives})
    return {"corpus": corpus, "examples": examples}
