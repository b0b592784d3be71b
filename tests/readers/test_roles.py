"""A table is read as what it means, or refused: never as something else."""

import json
import random

import numpy as np
import pandas
import pytest
from test_formats import jsonl, raw, read, table, write
from toys import cli

from ance import api
from ance.shared.storage.pairs import PairTable

THINGS = ["kettle", "canoe", "ladder", "piano", "drill", "lantern"]
Q = [f"how do I store a {thing}" for thing in THINGS]
P = [f"Keep the {thing} dry, and cover it well over the winter." for thing in THINGS]
RIGHT = {Q[n]: ({P[n]}, {P[n - 1]}) for n in range(6)}
PAIRS = {query: (positives, set()) for query, (positives, _) in RIGHT.items()}


def labelled(name, yes, no, **more):
    return [{"query": Q[n], "passage": P[n - k], name: (yes, no)[k], **more} for n in range(6) for k in range(2)]


def saved(folder, rows, kind="csv"):
    frame, path = pandas.DataFrame(rows), folder / f"table.{kind}"
    writers = {
        "csv": lambda: frame.to_csv(path, index=False),
        "tsv": lambda: frame.to_csv(path, index=False, sep="\t"),
        "jsonl": lambda: path.write_text(jsonl(rows)),
        "json": lambda: path.write_text(json.dumps(rows, indent=1)),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path, index=False),
    }
    writers[kind]()
    return path


KINDS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]


@pytest.mark.parametrize("kind", KINDS)
def test_labels_under_their_usual_names_and_in_their_usual_spellings(kind, tmp_path):
    for rows in (
        labelled("relevant", 1, 0),
        labelled("Judgment", "yes", "No"),
        labelled("label", True, False, score=17),
        labelled("score", 2.0, 0.0, created_at="2024-05-01", ticket_id=7),
    ):
        assert read(saved(tmp_path, rows, kind)) == RIGHT


@pytest.mark.parametrize(
    ("rows", "column", "settings"),
    [
        (labelled("clicks", 12, 0), "clicks", {"columns": ["label=clicks"]}),
        (labelled("passt", "ja", "nein"), "passt", None),
        (labelled("x", True, False), "x", {"columns": ["label=x"]}),
        (labelled("label", 0.9, 0.1), "label", {"label_cut": 0.5}),
        (labelled("stars", 5, 2), "stars", {"columns": ["label=stars"], "label_cut": 4}),
        (
            [{"query": Q[n], "pos": [P[n], P[n - 1]], "pos_scores": [0.9, 0.1]} for n in range(6)],
            "pos_scores",
            {"label_cut": 0.5},
        ),
        ([{"query": Q[n], "answer": [P[n], P[n - 1]], "ok": ["a", "b"]} for n in range(6)], "ok", None),
        (
            [{"query": Q[n], "positive": P[n], "other": P[n - 1]} for n in range(6)],
            "other",
            {"columns": ["negative=other"]},
        ),
        (labelled("source", "gold", "bm25"), "source", None),
        (labelled("similarity", "90%", "1%"), "similarity", None),
        ([*labelled("similarity", 0.9, 0.1), labelled("similarity", "NA", 0)[0]], "similarity", None),
        (labelled("label", 2, 0, negative="Something else altogether."), "label", None),
        (labelled("meta", {"label": 1}, {"label": 0}), "meta.label", {"columns": ["label=meta.label"]}),
        ([{"query": Q[n], "passage": P[n], "on_topic": n % 2} for n in range(6)], "on_topic", None),
        ([{"query": Q[n], "answer": P[n], "thumbs": ("up", "down")[n % 2]} for n in range(6)], "thumbs", None),
        ([{"query": Q[n], "answer": P[n], "set": ("train", "spare", "rest")[n % 3]} for n in range(6)], "set", None),
        ([{"query": Q[n], "passages": [P[n], P[n - 1]], "gold_index": 0} for n in range(6)], "gold_index", None),
        ([{"question": Q[n], "body": f"Hello. {Q[n] * 5}", "answer": P[n]} for n in range(6)], "answer", None),
        (
            [{"query": Q[n], "passages": {"passage_text": [P[n], P[n - 1]], "is_selected": [1, 0]}} for n in range(6)],
            "passages.is_selected",
            {"columns": ["label=passages.is_selected"]},
        ),
        (
            [
                {"query": Q[n], "passages": [{"text": P[n - k], "is_selected": 1 - k} for k in range(2)]}
                for n in range(6)
            ],
            "passages.is_selected",
            {"columns": ["label=passages.is_selected"]},
        ),
    ],
)
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_column_that_could_change_the_meaning_is_named_with_its_option(rows, column, settings, kind, tmp_path):
    path = saved(tmp_path, rows, kind)
    with pytest.raises(api.UserError, match=f'"{column}".*--column ignore={column}'):
        read(path)
    assert read(path, columns=[f"ignore={column}"]).keys() == RIGHT.keys()
    assert not settings or read(path, **settings) == RIGHT


def test_a_label_that_first_appears_late_is_not_missed(tmp_path):
    pairs = [{"query": f"query {n}", "passage": f"passage {n}"} for n in range(2000)]
    late = [[row | {"ok": usual} for row in pairs] + [pairs[0] | {"ok": odd}] for usual, odd in ((None, 0), ("a", "b"))]
    for rows in ([*pairs, pairs[0] | {"label": 0}], *late):
        with pytest.raises(api.UserError, match="line 2001"):
            read(saved(tmp_path, rows, "jsonl"))


def test_one_label_does_not_stand_for_a_list(tmp_path):
    with pytest.raises(api.UserError, match="a label for each of 2 passages"):
        read(saved(tmp_path, [{"query": Q[n], "passages": [P[n], P[n - 1]], "label": 1} for n in range(6)], "jsonl"))


def test_fields_within_columns_take_any_role(tmp_path):
    rows = [{"in": {"q": Q[n], "split": "train" if n else "dev"}, "out": [{"a": P[n]}, None]} for n in range(6)]
    columns = ["query=in.q", "split=in.split", "positive=out.a"]
    sizes = api.inspect(saved(tmp_path, rows, "jsonl"), settings={"data.columns": columns})["sizes"]
    assert sizes == {"passages": 6, "train queries": 5, "dev queries": 1}


def test_tables_as_pandas_excel_and_cat_leave_them(tmp_path):
    frame = pandas.DataFrame(labelled("label", 1, 0))
    frame.to_json(tmp_path / "columns.json")
    frame.set_index(["query", "passage"]).to_excel(tmp_path / "merged.xlsx", sheet_name="Questions")
    (tmp_path / "joined.csv").write_text(frame[:6].to_csv(index=False) + frame.iloc[6:, ::-1].to_csv(index=False))
    cells = [{"query": Q[n], "pos": np.array([{"text": P[n]}] * 2), "neg": [P[n - 1], None]} for n in range(6)]
    (tmp_path / "folder").mkdir()
    frame.to_csv(tmp_path / "folder/train_questions.csv", index=False)
    for name in ("columns.json", "merged.xlsx", "joined.csv", "folder", saved(tmp_path, cells)):
        assert read(tmp_path / name) == RIGHT, name
    layered = frame.set_axis(pandas.MultiIndex.from_product([frame.columns, [""]]), axis=1)
    assert api.inspect(layered)["sizes"] == api.inspect(frame)["sizes"]
    assert api.inspect(pandas.Series(P))["sizes"] == {"passages": 6}


def test_files_of_judgments_keep_their_splits_under_longer_names(tmp_path):
    files = {"corpus.tsv": raw(enumerate(P)), "queries.tsv": raw(enumerate(Q))}
    for name, rows in (("qrels.train.tsv", range(3)), ("dev_qrels.tsv", [3]), ("qrels_test.tsv", [4, 5])):
        files[f"qrels/{name}"] = raw((n, n, 1) for n in rows)
    sizes = {"passages": 6, "train queries": 3, "dev queries": 1, "test queries": 2}
    assert api.inspect(write(tmp_path, files))["sizes"] == sizes


def test_any_file_can_be_mapped_and_the_roles_are_shown(tmp_path):
    rows = [{"created_at": "2024-05-01", "KB article": P[n], "Ticket subject": Q[n]} for n in range(6)]
    path, mapping = saved(tmp_path, rows), ["--column", "query=Ticket subject", "--column", "positive=kb_article"]
    assert '"created_at", "KB article", "Ticket subject"' in cli("inspect", path, expect=2)[1]
    line = 'query ← "Ticket subject", positive ← "KB article"; not used: created_at'
    out = cli("inspect", path, *mapping)[0]
    assert line in out and "6 passages, 5 train queries, 1 dev queries" in out and P[1] in out
    assert line in cli("eval", "--data", path, "--model", "bm25", *mapping)[1]
    assert "label=nothing names no column" in cli("inspect", path, *mapping, "--column", "label=nothing", expect=2)[1]


def test_a_run_keeps_its_mapping_and_lends_its_texts(prepare, tmp_path):
    path = saved(tmp_path, labelled("clicks", 3, 0))
    run = prepare(data=path, data__columns="label=clicks")
    api.prepare(run, settings={"data.columns": ["label=clicks"]})
    assert api.inspect(prepare("second", data=run))["columns"][0]["roles"]["label"] == ["clicks"]
    with pytest.raises(api.UserError, match=r"made with data\.columns"):
        api.prepare(run, settings={"data.columns": ["ignore=clicks"]})


def test_a_split_column_is_honoured_among_examples_and_among_queries(tmp_path):
    splits = ["train", "Train", "train", "validation", "test", "test"]
    sizes = {"passages": 6, "train queries": 3, "dev queries": 1, "test queries": 2}
    rows = [{"query": Q[n], "positive": P[n], "split": splits[n]} for n in range(6)]
    assert api.inspect(saved(tmp_path, rows))["sizes"] == sizes
    queries = [{"id": n, "text": Q[n], "split": splits[n]} for n in range(6)]
    corpus, qrels = [{"id": n, "text": P[n]} for n in range(6)], [{"qid": n, "pid": n} for n in range(6)]
    assert api.inspect(corpus=corpus, queries=queries, qrels=qrels)["sizes"] == sizes
    with pytest.raises(api.UserError, match="--column split=Teil"):
        read(saved(tmp_path, [{"query": Q[n], "positive": P[n], "Teil": splits[n]} for n in range(6)]))


def test_ids_decide_over_an_answer_and_every_positive_counts(tmp_path):
    train = [{"query_text": Q[n], "positive_document_ids": [n], "answer": ["Paris"]} for n in range(6)]
    files = {"corpus.jsonl": jsonl({"docid": n, "text": P[n]} for n in range(6)), "train.jsonl": jsonl(train)}
    assert read(write(tmp_path, files)) == PAIRS
    assert read(saved(tmp_path, [{"query": Q[0], "positive": P[0], "positive_2": P[1]}])) == {
        Q[0]: ({P[0], P[1]}, set())
    }


def test_a_title_goes_with_a_document_but_not_with_an_answer(tmp_path):
    titled = {Q[n]: ({f"{THINGS[n]} {P[n]}"}, set()) for n in range(6)}
    answers = saved(tmp_path, [{"title": THINGS[n], "question": Q[n], "answer": P[n]} for n in range(6)], "tsv")
    assert (read(answers), read(answers, columns=["title=title"])) == (PAIRS, titled)
    assert read(saved(tmp_path, [{"title": THINGS[n], "question": Q[n], "context": P[n]} for n in range(6)])) == titled
    with pytest.raises(api.UserError, match="the query's title"):
        read(saved(tmp_path, [{"title": Q[n][4:], "question": Q[n], "passage": P[n]} for n in range(6)]))


@pytest.mark.parametrize(
    "rows",
    [
        [(f"faq-{n}", Q[n], P[n]) for n in range(6)],
        [("Antwort", "Frage des Kunden"), *zip(P, Q, strict=True)],
        [("Frage des Kunden", "Antwort aus der Datenbank"), *zip(Q, P, strict=True)],
        list(zip(P, Q, strict=True)),
        [(f"Our {THINGS[n]}", P[n]) for n in range(6)],
        [("home and garden", Q[n], P[n]) for n in range(6)],
    ],
)
def test_a_table_without_a_header_that_has_two_readings_is_refused(rows, tmp_path):
    with pytest.raises(api.UserError, match=f'The first row is "{rows[0][0][:20]}'):
        read(write(tmp_path, {"a.csv": table(rows)}))


def test_columns_without_a_header_are_mapped_by_number(tmp_path):
    folder = write(tmp_path, {"a.csv": table((f"faq-{n}", Q[n], P[n]) for n in range(6))})
    assert read(folder, columns=["query=2", "positive=3"]) == PAIRS


@pytest.mark.parametrize("judged", [("3", "3.0", 1), ("3.0", "3", 1), ("3", "3", 0)])
def test_a_dev_file_that_matches_nothing_is_not_replaced(judged, prepare, tmp_path):
    files = {"corpus.tsv": raw(enumerate(P)), "queries.tsv": raw(enumerate(Q)), "qrels/dev.tsv": raw([judged])}
    (tmp_path / "data").mkdir()
    folder = write(tmp_path / "data", files | {"qrels/train.tsv": raw((n, n, 1) for n in range(3))})
    with pytest.raises(api.UserError, match=r"dev\.tsv has no query" + r".*'3\.0'.*such as '3'" * judged[2]):
        prepare(data=folder)


@pytest.mark.parametrize(
    ("name", "text", "titles"),
    [
        ("manual.tsv", raw((f"Our {thing}", own) for thing, own in zip(THINGS, P, strict=True)), "Our {} "),
        ("manual.csv", table([("Title", "Body", "price"), *zip(THINGS, P, range(6), strict=True)]), "{} "),
        ("train.jsonl", jsonl({"text": own} for own in P), ""),
        ("one column.csv", table([("text",), *zip(P)]), ""),
        ("notes.md", "\n".join(P), ""),
    ],
)
def test_a_file_of_passages_is_a_corpus_whatever_its_name(name, text, titles, model, tmp_path):
    path, expected = write(tmp_path, {name: text}) / name, [titles.format(THINGS[n]) + P[n] for n in range(6)]
    assert {hit.text for hit in api.search(model, "bap", path)} == set(expected)
    api.encode(model, path, tmp_path / "vectors.npy")
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), api.load(model).encode(expected), atol=1e-6)


def test_comments_in_judgments_are_no_queries_and_sgml_is_named(tmp_path):
    files = {
        "qrels.txt": "# judged in 2024\n1 0 b 1\n#2 0 a 1\n",
        "run.txt": "1 Q0 a 1 2 t\n1 Q0 b 2 1 t\n#2 Q0 a 1 1 t\n",
    }
    write(tmp_path, files | {"docs.trec": "<DOC>\n<DOCNO>1</DOCNO>"})
    found = api.evaluate(qrels=tmp_path / "qrels.txt", run_file=tmp_path / "run.txt")
    assert found["nDCG@10"] == pytest.approx(0.8155, abs=1e-4)
    with pytest.raises(api.UserError, match=r"SGML.*ir:"):
        read(tmp_path / "docs.trec")


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"query": Q[n], "pos": [P[n]], "neg": [P[n - 1]], "pos_scores": [n + 0.5], "neg_scores": [-n]},
        lambda n: {"query": Q[n], "positive": P[n], "negative_1": P[n - 1], "scores": [n + 0.5, -n]},
        lambda n: {"query": Q[n], "answer": [P[n], P[n - 1]], "labels": [1, 0], "scores": [n + 0.5, -n]},
    ],
)
def test_a_teacher_s_scores_are_kept(row, prepare, tmp_path):
    run = prepare(data={"train": list(map(row, range(6))), "dev": [{"query": "other", "positive": P[0]}]})
    scores, rows = PairTable.load(run / "data/texts", "train.teacher"), np.array([0, 2, 3, 4, 5, 1])  # of P
    found = scores.get(np.arange(6), np.column_stack([rows, np.roll(rows, 1)]) + 0)
    texts = api.inspect(run)["sizes"]["passages"]
    assert texts == 6 and sorted(scores.values.tolist()) == sorted(v for n in range(6) for v in (n + 0.5, -n))
    assert found.tolist() == [[n + 0.5, -n] for n in range(6)]


FORMS = {
    "triples": lambda: [{"query": Q[n], "positive": P[n], "negative": P[n - 1]} for n in range(6)],
    "lists": lambda: [{"query": Q[n], "pos": [P[n]], "neg": [P[n - 1]]} for n in range(6)],
    "labelled list": lambda: [{"query": Q[n], "answer": [P[n - 1], P[n]], "labels": [0, 1]} for n in range(6)],
    "numbers": lambda: labelled("label", 1, 0),
    "grades": lambda: labelled("relevance", 3, 0),
    "truths": lambda: labelled("label", True, False),
    "words": lambda: labelled("label", "yes", "no"),
}
SYNONYMS = {
    "query": ["Question", "anchor", "QUERY TEXT"],
    "positive": ["pos", "Passage", "answer", "document"],
    "passage": ["text", "context", "Answer", "positive"],
    "negative": ["neg", "Hard negative", "negative_1"],
    "label": ["score", "Relevant", "judgment", "grade"],
}
STRANGE = [
    "Frage",
    "col_3",
    "x",
    "Spalte B",
    "value",
    "result",
    "feld",
    "output",
    "type",
    "target",
    "gold",
    "note",
    "id",
    "date",
]
EXTRAS = {
    "created_at": lambda n: f"2024-05-{n + 1:02}",
    "row_id": lambda n: n,
    "url": lambda n: f"https://example.com/{n}",
    "language": lambda n: "en",
    "views": lambda n: n * 7 % 5,
    "tags": lambda n: ["a", "b"],
    "text": lambda n: f"A remark about row {n}, in some more words.",
    "score": lambda n: 0.1 * n,
    "answer": lambda n: "Paris",
}


def test_renamed_reordered_and_added_columns_give_the_same_set_or_a_refusal(tmp_path):
    rng, num_read = random.Random(0), 0
    for _ in range(800):
        rows = FORMS[rng.choice(list(FORMS))]()
        strange = iter(rng.sample(STRANGE, 3))
        names = {name: rng.choice([name, name, next(strange), *SYNONYMS.get(name, ())]) for name in rows[0]}
        extras = [
            name for name in rng.sample(list(EXTRAS), rng.randint(0, 2)) if name not in map(str.lower, names.values())
        ]
        rows = [
            {names[name]: value for name, value in row.items()} | {name: EXTRAS[name](n) for name in extras}
            for n, row in enumerate(rows)
        ]
        order = rng.sample(list(rows[0]), len(rows[0]))
        rows = rng.sample([{name: row[name] for name in order} for row in rows], len(rows))
        path = saved(tmp_path, rows, rng.choices(KINDS, [9, 5, 9, 3, 3, 1])[0])
        try:
            found = read(path)
        except api.UserError as error:
            assert len(str(error)) < 700 and "Remove" not in str(error) and "not valid JSON" not in str(error)
        else:
            assert found == RIGHT, (path.name, rows[0])
            num_read += 1
    assert num_read > 200


def test_a_passage_that_is_json_stays_text(tmp_path):
    passages = [json.dumps({"id": number, "name": thing}) for number, thing in enumerate(THINGS)]
    pandas.DataFrame({"query": Q, "positive": passages}).to_csv(tmp_path / "pairs.csv", index=False)
    assert read(tmp_path / "pairs.csv") == {query: ({own}, set()) for query, own in zip(Q, passages, strict=True)}
