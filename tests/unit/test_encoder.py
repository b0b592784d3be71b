"""Our vectors against sentence-transformers', in both directions."""

import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from toys import ARCHITECTURES, make_model, sentences

from ance import api
from ance.shared.model.backbones import bert
from ance.shared.model.backbones.attention import drop
from ance.shared.model.backbones.batch import by_token_budget
from ance.shared.model.backbones.interface import Backbone
from ance.shared.model.backbones.kernels import Kernels
from ance.shared.model.encoding import Encoding
from ance.shared.model.saved.loading import load_encoder
from ance.shared.model.saved.saving import config_files, save_files, weight_files
from ance.shared.settings.schema import ModelSettings
from ance.shared.storage.ragged import Strings

CPU = torch.device("cpu")
TEXTS = [*sentences(40, longest=80), "", "Unknown WORDS, too"]
TINY = "google/bert_uncased_L-2_H-128_A-2"


def load(folder, **settings):
    return load_encoder(ModelSettings(name=str(folder), **settings), CPU)


def save(encoder, folder):
    folder.mkdir()
    save_files(folder, config_files(encoder) | weight_files(encoder))
    return folder


def assert_same_vectors(ours, folder):
    theirs = SentenceTransformer(str(folder), device="cpu")
    for role, encode in (("query", theirs.encode_query), ("passage", theirs.encode_document)):
        found = Encoding(ours, token_budget=200)(Strings.of(TEXTS), role, for_scoring=False)
        np.testing.assert_allclose(found, encode(TEXTS), atol=2e-5)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_saved_encoder_gives_the_same_vectors_in_sentence_transformers(kind, tmp_path):
    encoder = load(make_model(tmp_path / "raw", kind), query_prompt="query: ", query_tokens=12, passage_tokens=40)
    assert encoder.is_packed == (kind in bert.ANATOMIES)
    assert encoder.recipe.pooling == (("lasttoken",) if kind == "qwen3" else ("mean",))
    assert_same_vectors(encoder, save(encoder, tmp_path / "saved"))
    assert_same_vectors(load(tmp_path / "saved"), tmp_path / "saved")


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", [*modules.Pooling.POOLING_MODES, ("cls", "mean")])
def test_their_pooling_prompts_and_head_are_kept(pooling, include_prompt, model, tmp_path):
    pool = modules.Pooling(32, pooling, include_prompt=include_prompt)
    parts = [
        modules.Transformer(str(model)),
        pool,
        modules.Dense(pool.pooling_output_dimension, 16),
        modules.LayerNorm(16),
    ]
    prompts = {"query": "query: ", "document": "passage: "}
    SentenceTransformer(modules=parts, prompts=prompts, device="cpu").save(
        str(tmp_path / "theirs"), create_model_card=False
    )
    encoder = load(tmp_path / "theirs")
    assert_same_vectors(encoder, tmp_path / "theirs")
    assert_same_vectors(encoder, save(encoder, tmp_path / "ours"))


@pytest.mark.hub
def test_a_hub_model_loads_by_name():
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["A short text.", "Naïve 北京 " * 200]
    np.testing.assert_allclose(api.load(name).encode(texts), SentenceTransformer(name).encode(texts), atol=1e-5)


@pytest.fixture(scope="module")
def tokenizers():
    return load(TINY, passage_tokens=8).tokenize, transformers.AutoTokenizer.from_pretrained(TINY)


@pytest.mark.hub
@given(
    st.lists(
        st.lists(
            st.sampled_from(["a ", "  ", "internationalization ", "é", "北", "x" * 120, "\n", ". "]), max_size=60
        ).map("".join)
    )
)
def test_cutting_a_text_early_changes_no_token(tokenizers, texts):
    ours, theirs = tokenizers
    tokens = ours(Strings.of(texts), "passage")
    expected = [theirs(text, truncation=True, max_length=8)["input_ids"] for text in texts]
    assert [tokens.row(row).tolist() for row in range(len(texts))] == expected


def test_a_packed_form_that_disagrees_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setitem(bert.ANATOMIES, "roberta", bert.Anatomy())  # positions from 0: silently wrong
    assert not load(make_model(tmp_path / "a", "roberta")).is_packed
    assert not load(make_model(tmp_path / "b", hidden_act="relu", initializer_range=0.2)).is_packed


@pytest.mark.parametrize("how", ["wrapped", "hooked"])
def test_an_adapter_is_not_bypassed(how, model):
    class Adapted(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) + inputs

    encoder, texts = load(model), Strings.of(TEXTS)
    before, layer = Encoding(encoder)(texts, "passage"), encoder.transformer.encoder.layer[0].attention.output.dense
    if how == "wrapped":
        layer.__class__ = Adapted
    else:
        layer.register_forward_hook(lambda _, inputs, outputs: outputs + inputs[0])
    assert not encoder.is_packed and (Encoding(encoder)(texts, "passage") - before).abs().max() > 1e-3


def test_packed_gradients_equal_the_plain_model_s(model):
    encoder = load(model)
    tokens = encoder.tokenize(Strings.of(TEXTS), "passage")
    gradients, is_query = [], np.zeros(len(tokens), bool)
    for backbone in (bert.BertBackbone, Backbone):
        encoder.zero_grad()
        encoder.embed(backbone(encoder.transformer, Kernels()), tokens, is_query)[:, :5].sum().backward()
        gradients.append(torch.cat([p.grad.flatten() for p in encoder.parameters() if p.requires_grad]))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_missing_weights_are_refused_not_randomised(tmp_path):
    folder = make_model(tmp_path)
    weights = load_file(folder / "model.safetensors")
    save_file({key: value for key, value in weights.items() if "layer.1" not in key}, folder / "model.safetensors")
    with pytest.raises(api.UserError, match="lack 16 weights"):
        load(folder)


def test_a_model_cannot_run_code(tmp_path):
    folder = make_model(tmp_path / "model")
    (folder / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "trap", "auto_map": {"AutoConfig": "trap.Config", "AutoModel": "trap.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(api.UserError, match="ANCE_TRUST_REMOTE_CODE"):
        load(folder)
    (folder / "modules.json").write_text(json.dumps([{"path": "", "type": "trap.Module"}]))
    with pytest.raises(api.UserError, match=r"made of trap\.Module"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@given(st.lists(st.integers(1, 50), min_size=1), st.integers(1, 200))
def test_batches_cover_every_text_within_the_budget(lengths, budget):
    lengths = np.array(lengths)
    groups = by_token_budget(lengths, budget)
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    assert all(lengths[group].sum() <= budget or len(group) == 1 for group in groups)


def test_dropout_drops_its_share_and_follows_the_seed():
    torch.manual_seed(0)
    first, second = drop(torch.ones(1001, 333), 0.1), drop(torch.ones(1001, 333), 0.1)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert first.mean() == pytest.approx(1, abs=0.005)
    torch.manual_seed(0)
    assert torch.equal(first, drop(torch.ones(1001, 333), 0.1))
    assert not torch.equal(first, second)


def test_running_out_of_memory_shrinks_the_batches(model):
    class Cramped(Kernels):
        def product(self, *arguments, **options):
            multiply = super().product(*arguments, **options)

            def limited(inputs):
                if len(inputs) > 300:
                    raise torch.OutOfMemoryError
                return multiply(inputs)

            return limited

    encoder = load(model)
    cramped = Encoding(encoder, Cramped(), token_budget=4096)
    torch.testing.assert_close(cramped(Strings.of(TEXTS), "query"), Encoding(encoder)(Strings.of(TEXTS), "query"))
    assert cramped.token_budget <= 256
