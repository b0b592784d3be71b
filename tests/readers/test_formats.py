"""Every format, and every way of saving it, reads as the same data."""

import collections
import csv
import gzip
import io
import json
import logging
from types import SimpleNamespace

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st
from toys import cli, write_beir

from ance import api
from ance.api.inputs import open_dataset
from ance.shared.data.building.purpose import Purpose
from ance.shared.run.directory import Run
from ance.shared.run.generation import Generation
from ance.shared.run.prepared import Prepared
from ance.shared.settings.schema import DataSettings
from ance.trainer.batches.sampler import Sampler

TRIPLES = [
    ("what is a cat", '"Cat" is a word; it names, in short, a pet', "A dog is another pet that barks"),
    ("¿dónde está 北京?", "北京 is in the north of China", "上海 is a port on the coast"),
]
EXPECTED = {query: ({positive}, {negative}) for query, positive, negative in TRIPLES}
CORPUS = {"007": TRIPLES[0][1], "7": TRIPLES[0][2], "8": TRIPLES[1][1], "9": TRIPLES[1][2]}
QUERIES = {"1": TRIPLES[0][0], "01": TRIPLES[1][0]}
ID_TRIPLES = [("1", "007", "7"), ("01", "8", "9")]
QRELS = [("1", "007", 1), ("1", "7", 0), ("01", "8", 1), ("01", "9", 0)]


def table(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def raw(rows, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def passage(key, id_field):
    return [{id_field: key, "title": None, "text": CORPUS[key]}]


def said(text):
    return [{"role": "user", "content": text}]


IDS = {"collection.tsv": raw(CORPUS.items()), "queries.train.tsv": raw(QUERIES.items())}
HEADER = ("query", "positive", "negative")
FORMATS = {
    "beir": {
        "corpus.jsonl": jsonl({"_id": key, "title": None, "text": text} for key, text in CORPUS.items()),
        "queries.jsonl": jsonl({"_id": key, "text": text} for key, text in QUERIES.items()),
        "qrels/train.tsv": raw([("query-id", "corpus-id", "score"), *QRELS]),
    },
    "reordered qrels": IDS
    | {"qrels/train.tsv": raw([("Score", " Corpus ID", "QUERY_ID"), *(row[::-1] for row in QRELS)])},
    "ms marco": IDS | {"qrels.train.tsv": raw((q, 0, p, grade) for q, p, grade in QRELS)},
    "trec qrels": IDS | {"qrels.txt": raw(((q, "Q0", p, grade) for q, p, grade in QRELS), " ")},
    "id triples": IDS | {"qidpidtriples.train.tsv": raw(ID_TRIPLES)},
    "a title and no header": IDS
    | {"qrels.tsv": raw(QRELS)}
    | {"collection.tsv": "Export of 1 May\t\n" + raw((*row, "") for row in CORPUS.items())},
    "text triples": {"triples.tsv": raw(TRIPLES)},
    "csv": {"pairs.csv": table([HEADER, *TRIPLES])},
    "semicolons and a title": {
        "a.csv": "Export of 1 May\n\n" + table([("Question ", "Answer", "Negative 1"), *TRIPLES], ";")
    },
    "quoted tsv": {"a.tsv": table([HEADER, *TRIPLES], "\t")},
    "labelled pairs": {
        "a.csv": table([("query", "passage", "label"), *((QUERIES[q], CORPUS[p], g) for q, p, g in QRELS)])
    },
    "pairs and a corpus": {
        "corpus.csv": table([("id", "text"), *CORPUS.items()]),
        "train.csv": table([HEADER, *TRIPLES]),
    },
    "flagembedding": {
        "a.jsonl": jsonl({"query": q, "pos": [p], "neg": [n], "pos_scores": [9.5]} for q, p, n in TRIPLES)
    },
    "tevatron": {
        "train.json": jsonl(
            {
                "query_id": q,
                "query": QUERIES[q],
                "positive_passages": passage(p, "docid"),
                "negative_passages": passage(n, "docid"),
            }
            for q, p, n in ID_TRIPLES
        )
    },
    "tevatron ids": {
        "corpus.jsonl": jsonl({"docid": key, "text": text} for key, text in CORPUS.items()),
        "train.jsonl": jsonl(
            {"query_id": q, "query_text": QUERIES[q], "positive_document_ids": [p], "negative_document_ids": [n]}
            for q, p, n in ID_TRIPLES
        ),
    },
    "labelled list": {"a.jsonl": jsonl({"query": q, "answer": [n, p], "labels": [0, 1]} for q, p, n in TRIPLES)},
    "lists in cells": {"a.csv": table([("query", "pos", "neg"), *((q, [p], np.array([n, n])) for q, p, n in TRIPLES)])},
    "swift": {"a.jsonl": jsonl({"query": q, "response": p, "rejected_response": [n]} for q, p, n in TRIPLES)},
    "swift messages": {
        "a.jsonl": jsonl(
            {"messages": said(q), "positive_messages": [said(p)], "negative_messages": [said(n)]} for q, p, n in TRIPLES
        )
    },
    "colbert": IDS | {"triples.train.colbert.jsonl": jsonl(ID_TRIPLES)},
    "comments": IDS
    | {"qrels.txt": "# judged in 2024\n#again\n" + raw(((q, 0, p, grade) for q, p, grade in QRELS), " ")},
    "ids under the names of texts": IDS | {"train.csv": table([HEADER, *ID_TRIPLES])},
    "ms marco's documents": {
        "msmarco-docs.tsv": raw((key, "http://x", "", text) for key, text in CORPUS.items()),
        "msmarco-docs-lookup.tsv": "007\t0\t0\n",
        "msmarco-doctrain-queries.tsv": raw(QUERIES.items()),
        "msmarco-doctrain-qrels.tsv": raw(((q, 0, p, grade) for q, p, grade in QRELS), " "),
    },
    "dpr": {
        "nq.json": json.dumps(
            [
                {
                    "question": QUERIES[q],
                    "positive_ctxs": passage(p, "passage_id"),
                    "hard_negative_ctxs": passage(n, "passage_id"),
                }
                for q, p, n in ID_TRIPLES
            ],
            indent=2,
        )
    },
}
SAVINGS = {
    "clean": lambda name, text: (name, text.encode()),
    "windows": lambda name, text: (name, f"{text}\n\n".replace("\n", "\r\n").encode("utf-8-sig")),
    "gzip": lambda name, text: (f"{name}.gz", gzip.compress(text.rstrip().encode())),
}


def write(folder, files, saving="clean"):
    for name, contents in (SAVINGS[saving](*file) for file in files.items()):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(contents)
    return folder


def read(path=None, split="train", **settings):
    dataset = open_dataset(DataSettings(path=path and str(path), **settings), Purpose(split))
    found, texts = dataset.split(split), dataset.corpus.texts
    return {
        query: (set(texts.take(found.positives.row(row))), set(texts.take(found.verified.row(row))))
        for row, query in enumerate(found.texts)
    }


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_the_same(name, saving, tmp_path):
    assert read(write(tmp_path, FORMATS[name], saving)) == EXPECTED


def test_parquet_and_hub_data_sets(tmp_path):
    pyarrow.parquet.write_table(
        pyarrow.table(dict(zip(HEADER, zip(*TRIPLES, strict=True), strict=True))), tmp_path / "train.parquet"
    )
    assert read(tmp_path / "train.parquet") == read(f"hf:{tmp_path}") == EXPECTED


def test_mteb_s_shards_saved_datasets_and_workbooks(tmp_path):
    frames = {
        "corpus": pandas.DataFrame({"_id": list(CORPUS), "text": list(CORPUS.values())}),
        "queries": pandas.DataFrame({"_id": list(QUERIES), "text": list(QUERIES.values())}),
        "qrels": pandas.DataFrame(QRELS, columns=["query-id", "corpus-id", "score"]),
    }
    with pandas.ExcelWriter(tmp_path / "sheets.xlsx") as book:
        for name, frame in frames.items():
            frame.to_excel(book, sheet_name=name, index=False)
            (tmp_path / "mteb" / name).mkdir(parents=True)
            for shard in range(2):
                frame[shard::2].to_parquet(tmp_path / f"mteb/{name}/train-0000{shard}-of-00002.parquet", index=False)
    triples = pandas.DataFrame(TRIPLES, columns=HEADER)
    with pandas.ExcelWriter(tmp_path / "one.xlsx") as book:
        pandas.DataFrame(["Exported on Monday"]).to_excel(book, sheet_name="About")
        triples.to_excel(book, startrow=2, startcol=1)
    Dataset.from_pandas(triples).save_to_disk(tmp_path / "saved")
    DatasetDict(train=Dataset.from_pandas(triples), test=Dataset.from_pandas(triples[:1])).save_to_disk(
        tmp_path / "splits"
    )
    for name in ("mteb", "sheets.xlsx", "one.xlsx", "saved", "splits"):
        assert read(tmp_path / name) == EXPECTED, name


@pytest.mark.parametrize("indent", [None, 2])
def test_squad_and_llamaindex(indent, tmp_path):
    expected = {query: (positives, set()) for query, (positives, _) in EXPECTED.items()}
    impossible = {"id": "x", "question": "what is not there", "answers": [], "is_impossible": True}
    paragraphs = [{"context": p, "qas": [{"id": q, "question": q, "answers": [{"text": "is"}]}]} for q, p, _ in TRIPLES]
    documents = {
        "squad.json": {"data": [{"paragraphs": [*paragraphs, {"context": "Nothing is asked.", "qas": [impossible]}]}]},
        "llama.json": {"queries": QUERIES, "corpus": CORPUS, "relevant_docs": {q: [p] for q, p, _ in ID_TRIPLES}},
    }
    for name, document in documents.items():
        write(tmp_path, {name: json.dumps(document, indent=indent)})
        assert read(tmp_path / name) == read(tmp_path / name, "test") == expected
        assert api.inspect(tmp_path / name)["sizes"]["passages"] == (3 if name == "squad.json" else 4)


def test_data_in_memory(model, tmp_path):
    frame = pandas.DataFrame([(q, np.array([p]), n) for q, p, n in TRIPLES], columns=HEADER)
    rows = [dict(zip(HEADER, triple, strict=True)) for triple in TRIPLES]
    expected = api.evaluate(write(tmp_path, FORMATS["csv"]) / "pairs.csv", model)
    dataset = Dataset.from_list(rows)
    for data in (
        frame,
        frame.set_index("query"),
        rows,
        pyarrow.Table.from_pylist(rows),
        dataset,
        DatasetDict(test=dataset),
    ):
        assert api.evaluate(data, model) == expected
    for _ in range(2):  # the same data resumes
        api.prepare(tmp_path / "run", data=frame, model=model)
    assert len(api.search(model, "bap", ["one passage", "another"])) == 2
    for wrong in ([[1, 2]] * 50_000, {"query": ["a"], "positive": ["b"]}, [{"x" * 9999: "y" * 9999}] * 99):
        with pytest.raises(api.UserError) as refusal:
            api.evaluate(wrong, "bm25")
        assert len(str(refusal.value)) < 400


def test_ir_datasets(tmp_path):
    ir_datasets = pytest.importorskip("ir_datasets")
    write(tmp_path, FORMATS["ms marco"])
    files = (tmp_path / name for name in FORMATS["ms marco"])
    ir_datasets.registry.register("toy", ir_datasets.create_dataset(*map(str, files)))
    assert read("ir:toy") == EXPECTED
    bare = collections.namedtuple("Doc", "doc_id headline abstract")
    docs = SimpleNamespace(docs_iter=lambda: (bare(key, "", text) for key, text in CORPUS.items()), docs_handler=True)
    ir_datasets.registry.register("bare", ir_datasets.Dataset(docs, ir_datasets.load("toy")))
    with pytest.raises(api.UserError, match='The columns are "doc_id", "headline", "abstract"'):
        read("ir:bare")
    assert read("ir:bare", columns=["text=abstract"]) == EXPECTED
    with pytest.raises(api.UserError, match="Cannot load ir:none"):
        read("ir:none")


def test_files_can_be_named_one_by_one(tmp_path):
    write(tmp_path, {"a.tsv": raw(CORPUS.items()), "b.tsv": raw(QUERIES.items()), "c.tsv": raw(QRELS)})
    files = dict(zip(("corpus", "queries", "qrels"), (str(tmp_path / f"{name}.tsv") for name in "abc"), strict=True))
    assert read(**files) == EXPECTED
    out, _ = cli("eval", "--model", "bm25", "--json", *(f"--{key}={path}" for key, path in files.items()))
    assert json.loads(out)["R@100"] == 1


@given(
    st.lists(st.text('ab",;\t\né ', min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=4, unique=True),
    st.sampled_from(",;\t"),
)
def test_whatever_a_spreadsheet_writes_is_read_back(tmp_path_factory, texts, delimiter):
    rows = [("query", "passage"), *((f"q{number}", text) for number, text in enumerate(texts))]
    folder = write(tmp_path_factory.mktemp("table"), {"pairs.csv": table(rows, delimiter)})
    try:
        assert read(folder) == {query: ({text}, set()) for query, text in rows[1:]}
    except api.UserError as error:
        assert delimiter == "\t" and "may run on" in str(error) and any("\t" in text and "\n" in text for text in texts)


def test_a_stray_quote_in_a_raw_tsv_swallows_no_lines(tmp_path):
    corpus = {"1": '"An opening quote', "2": "between", "3": 'a closing one"', "4": 'a 5" nail'}
    write(tmp_path, {"collection.tsv": raw(corpus.items())})
    assert list(open_dataset(DataSettings(path=str(tmp_path)), Purpose.to_search()).corpus.texts) == list(
        corpus.values()
    )


def test_splits_may_reuse_a_query_id_and_grades_have_a_threshold(tmp_path):
    files = {"queries.dev.tsv": "1\tanother question\n", "qrels.dev.tsv": "1 0 8 2\n1 0 9 1\n"}
    write(tmp_path, FORMATS["ms marco"] | files)
    assert read(tmp_path) == EXPECTED
    assert read(tmp_path, "dev", min_grade=2) == {"another question": ({CORPUS["8"]}, {CORPUS["9"]})}


def test_a_pair_that_quotes_a_titled_passage_is_that_passage(tmp_path):
    files = {"corpus.jsonl": jsonl([{"id": 5, "title": "T", "text": "body"}]), "train.csv": "query,passage\nq,body\n"}
    assert read(write(tmp_path, files)) == {"q": ({"T body"}, set())}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "frage,antwort\nwas,das\n"}, 'line 1: cannot tell which column is the query.* "frage", "antwort"'),
        ({"triples.tsv": raw(ID_TRIPLES)}, "--corpus and --queries"),
        ({"a.csv": "query,positive\nq,one, two\n"}, "line 2: 3 fields, where there should be 2"),
        ({"a.csv": 'query,positive\nq,"open\nr,s\n'}, "line 2: unexpected end of data"),
        ({"corpus.tsv": '1\t"a\n2\tb"\n'}, "line 1: its quote may be text"),
        ({"a.csv": "query,passage,score\nq,p,0.83\n"}, "holds fractions.*data.label_cut"),
        (
            {"a.jsonl": '{"input": "q", "output": "p"}\n'},
            'cannot tell which column is the query.* are "input", "output"',
        ),
        ({"a.json": '[{"query": "q", "pos": ["p"]}, {"query"'}, "record 2"),
        ({"corpus.tsv": "1\ta\n", "collection.tsv": "1\ta\n"}, "could be the corpus"),
        ({"corpus.tsv": "1\ta\n", "qrels/train.tsv": "1\t1\t1\n"}, "queries.jsonl"),
    ],
)
def test_an_ambiguous_file_gets_its_cause_and_cure(files, message, tmp_path):
    with pytest.raises(api.UserError, match=message):
        read(write(tmp_path, files))


@pytest.mark.parametrize(("encoding", "shown"), [("utf-16", "utf-16"), ("cp1252", "windows-1252"), ("utf-8", "utf-8")])
def test_what_excel_saves_is_read_and_its_encoding_shown(encoding, shown, tmp_path):
    (tmp_path / "a.txt").write_text("query\tpositive\r\noù est l'été,\tÇa coûte 5 € – à Noël\r\n", encoding=encoding)
    assert read(tmp_path / "a.txt") == {"où est l'été,": ({"Ça coûte 5 € – à Noël"}, set())}
    assert api.inspect(tmp_path / "a.txt")["columns"][0]["encoding"] == shown


def test_another_encoding_or_a_mix_is_refused_until_it_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("query,positive\nкак сбросить пароль,Откройте настройки\n", encoding="cp1251")
    (tmp_path / "b.csv").write_bytes("query,positive\nthe menu,of the café\n".encode() + b"the other,caf\xe9\n")
    for name in ("a.csv", "b.csv"):
        with pytest.raises(api.UserError, match=r"data\.encoding"):
            read(tmp_path / name)
    assert list(read(tmp_path / "a.csv", encoding="cp1251")) == ["как сбросить пароль"]


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ance.shared.data.readers.text.MAX_LINE", 1000)
    with pytest.raises(api.UserError, match="line 2: it is longer than 1,000"):
        read(write(tmp_path, {"a.csv": "query,positive\nq," + "x" * 5000}))


def test_prepare_counts_what_it_merges_drops_and_cuts(prepare, tmp_path, caplog):
    caplog.set_level(logging.INFO, "ance")
    corpus = {"a": "bap " * 100, "b": "", "c": "bar", "d": "bar"}
    qrels = {"train": [("1", "a", 1), ("1", "a", 1), ("2", "c", 1)], "dev": [("3", "c", 1)], "test": [("2", "a", 1)]}
    prepare(data=write_beir(tmp_path / "data", corpus, {"1": "bap", "2": "bar", "3": "dip"}, qrels))
    for note in (
        "repeated judgments, merged: 1",
        "empty passages: 1",
        "text of another: 1",
        "stand in test, dropped: 1 (bar)",
        "length: 1 passages",
    ):
        assert note in caplog.text


def test_a_passage_with_the_answer_is_never_a_negative(prepare, model, tmp_path):
    def record(question, answer, positive):
        others = [{"text": text} for text in ("bap, BAR bas", "bap barbas", "bap dip")]
        return {
            "question": question,
            "answers": [answer],
            "positive_ctxs": [{"text": positive}],
            "negative_ctxs": others,
        }

    files = {
        "train.json": json.dumps([record("bap", "Bar bas", "bap bat")]),
        "dev.json": json.dumps([record("dip", "x", "bap bat")]),
    }
    (tmp_path / "dpr").mkdir()
    run = Run(prepare(data=write(tmp_path / "dpr", files), train__negatives=20))
    data, allowed = Prepared.open(run), {"bap barbas", "bap dip"}
    generation = Generation.load(data.bm25)
    assert set(data.corpus.texts.take(generation.ranking.rows[generation.ranking.rows >= 0])) == allowed
    examples = Sampler(data, run.settings()).draw(generation, 0)
    assert len(examples.passages) == 4
    assert set(data.corpus.texts.take(examples.passages[np.flatnonzero(examples.weights)])) == allowed
    api.mine(tmp_path / "mined", data=tmp_path / "dpr", model=model, format="flagembedding")
    assert set(json.loads((tmp_path / "mined").read_text())["neg"]) == allowed
