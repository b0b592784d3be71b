"""Whatever sentence-transformers saves with a model is honoured, here and in the export, or refused."""

import json

import numpy as np
import pytest
import tokenizers
import transformers
from sentence_transformers import MultiVectorEncoder, SentenceTransformer
from toys import WORDS, make_model, sentences

from ance import api

TEXTS = [*sentences(8, longest=80), "Bap, BAR"]
TEMPLATE = "{% for m in messages %}{{ 'query' if m.role == 'user' else 'passage' }} : {{ m.content }} </s>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<s>{% endif %}"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def saved(model, folder, **options):
    SentenceTransformer(str(model), device="cpu", **options).save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def same_vectors(prepare):
    """Ours and theirs, from the model as given and as a run would export it."""

    def check(folder, load=SentenceTransformer):
        theirs = load(str(folder), device="cpu")
        expected = {"query": theirs.encode_query(TEXTS), "passage": theirs.encode_document(TEXTS)}
        exported = prepare(model=folder) / "data/model"
        again = load(str(exported), device="cpu")
        for role, encode in (("query", again.encode_query), ("passage", again.encode_document)):
            for found in (api.load(folder).encode(TEXTS, role), api.load(exported).encode(TEXTS, role), encode(TEXTS)):
                for ours, vectors in zip(map(np.asarray, found), map(np.asarray, expected[role]), strict=True):
                    np.testing.assert_allclose(ours[: len(vectors)] if ours.ndim > 1 else ours, vectors, atol=2e-5)
                    spare = ours[len(vectors) :] if ours.ndim > 1 else np.zeros((0, 1))
                    assert (spare == (0 if role == "query" else ours[0])).all()
        return again

    return check


@pytest.mark.parametrize("processing", [{}, {"chat_template": {"add_generation_prompt": True}}])
def test_a_chat_template(processing, same_vectors, tmp_path):
    raw = make_model(tmp_path / "raw", "qwen3", vocab_size=300)
    cased_tokenizer(transformers.Qwen2Tokenizer).save_pretrained(raw)
    (raw / "chat_template.jinja").write_text(TEMPLATE)
    folder = saved(raw, tmp_path / "theirs", prompts={"query": "bap bar"})
    edit(folder / "sentence_bert_config.json", processing_kwargs=processing)
    assert "message" in (folder / "sentence_bert_config.json").read_text()
    same_vectors(folder)


def cased_tokenizer(kind):
    """Byte-level, where a capital is another token."""
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(
        WORDS, 270, show_progress=False, special_tokens=["<pad>", "<s>", "</s>", "<unk>", "<mask>"]
    )
    parts = json.loads(trained.to_str())["model"]
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    return kind(vocab=parts["vocab"], merges=list(map(tuple, parts["merges"])), model_max_length=60, **special)


@pytest.mark.parametrize("options", [{"add_eos_token": True}, {"truncation_side": "left"}, {"model_max_length": 9}])
def test_tokenizer_arguments(options, same_vectors, tmp_path):
    raw = make_model(tmp_path / "raw", "qwen3", vocab_size=300)
    cased_tokenizer(transformers.Qwen2Tokenizer).save_pretrained(raw)
    folder = saved(raw, tmp_path / "theirs")
    before = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    edit(folder / "sentence_bert_config.json", tokenizer_args=options)
    assert not np.allclose(same_vectors(folder).encode(TEXTS), before, atol=1e-3)


def test_a_truncated_width(model, same_vectors, tmp_path):
    assert same_vectors(saved(model, tmp_path / "theirs", truncate_dim=8)).encode(TEXTS).shape[1] == 8


def test_a_length_for_documents_alone_does_not_cut_queries(model, same_vectors, tmp_path):
    edit(saved(model, tmp_path / "theirs") / "sentence_bert_config.json", document_length=6)
    same_vectors(tmp_path / "theirs")


def test_a_default_prompt_is_not_the_document_s_and_other_prompts_are_kept(model, same_vectors, tmp_path):
    prompts = {"query": "query: ", "document": "", "search_query": "bap "}
    again = same_vectors(saved(model, tmp_path / "theirs", prompts=prompts, default_prompt_name="query"))
    assert (again.prompts, again.default_prompt_name) == (prompts, "query")


def test_a_causal_class_that_is_not_causal(tmp_path):
    folder = make_model(tmp_path, "qwen3", is_causal=False)
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(api.load(folder).encode(TEXTS), theirs, atol=2e-5)


@pytest.mark.parametrize(
    "text",
    [
        {},
        {"query_expansion": {"strategy": "fixed", "length": 16}, "document_length": 20},
        {"query_expansion": {"strategy": "min", "length": 16, "attend": True}},
    ],
)
def test_a_multi_vector_encoder(text, model, same_vectors, tmp_path):
    folder = tmp_path / "theirs"
    MultiVectorEncoder(str(model), device="cpu", prompts={"query": "query ", "document": "passage "}).save(
        str(folder), create_model_card=False
    )
    edit(folder / "sentence_bert_config.json", **text)
    edit(next(folder.glob("*MultiVectorMask/config.json")), skiplist_words=[*WORDS[:40], "not a word"])
    same_vectors(folder, MultiVectorEncoder)


@pytest.mark.parametrize(
    ("file", "option"),
    [
        ("sentence_bert_config.json", {"some_new_option": 1}),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"add_special_tokens": False}}}),
        ("sentence_bert_config.json", {"model_args": {"variant": "other"}}),
        ("config_sentence_transformers.json", {"some_new_option": 1}),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}),
        ("1_Pooling/config.json", {"pooling_mode_attention": True}),
    ],
)
def test_an_option_that_is_not_understood_is_refused(file, option, model, tmp_path):
    edit(saved(model, tmp_path) / file, **option)
    with pytest.raises(api.UserError, match=f"{file} has the option"):
        api.load(tmp_path)


def test_with_lower_case_the_saved_tokenizer_lower_cases_by_itself(prepare, tmp_path):
    raw = make_model(tmp_path / "raw", "roberta", vocab_size=300)
    cased_tokenizer(transformers.RobertaTokenizer).save_pretrained(raw)
    exported = prepare(model=raw, model__lower_case=True) / "data/model"
    cased, lowering = (transformers.AutoTokenizer.from_pretrained(folder) for folder in (raw, exported))
    assert lowering("Bap BAR")["input_ids"] == cased("bap bar")["input_ids"] != cased("Bap BAR")["input_ids"]
    theirs = SentenceTransformer(str(exported), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(api.load(exported).encode(TEXTS), theirs, atol=2e-5)
