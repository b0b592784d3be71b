"""MaxP, late interaction and pictures, against naive implementations."""

import json
import logging
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from soak import weights as final_weights
from test_denoising import NONE, context_of, sigmoid
from toys import QUICK, make_model, read_jsonl, train, write_beir, write_jsonl

from ance import api
from ance.inferencer.search.index import flat_index
from ance.inferencer.search.precision import overlap
from ance.inferencer.teachers.weigh import Weigher
from ance.shared.model.scorers.late import LateIndex
from ance.shared.model.scorers.max_sim import max_sim
from ance.shared.run.directory import Run

SETTINGS = {
    "maxp": {"model.passage_tokens": 5, "model.query_tokens": 9, "model.blocks": 3, "train.loss": "infonce+mw"},
    "late": {"model.projection": 16, "train.neighbour_share": 0.2},
}


def naive_scores(folder, scoring, queries, passages):
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )

    def vectors(text, is_query):
        def states(words):
            return model(**tokenizer(" ".join(words), return_tensors="pt")).last_hidden_state[0].detach()

        words = text.split()
        if scoring == "late":
            return torch.nn.functional.normalize(
                states(words) @ load_file(folder / "2_Dense/model.safetensors")["linear.weight"].T
            )
        blocks = [words] if is_query else [words[start : start + 3] for start in range(0, min(9, len(words)), 3)]
        return torch.nn.functional.normalize(torch.stack([states(block).mean(0) for block in blocks]))

    encoded = [vectors(text, False) for text in passages]
    return np.array(
        [
            [(query @ passage.T).amax(1).sum() for passage in encoded]
            for query in (vectors(text, True) for text in queries)
        ]
    )


@pytest.fixture(scope="module", params=SETTINGS)
def trained(request, tmp_path_factory, data, model):
    run = tmp_path_factory.mktemp(request.param) / "run"
    settings = (
        QUICK | SETTINGS[request.param] | {"model.scoring": request.param, "mining.lag": 1, "mining.precision": "exact"}
    )
    train(run, data=data, model=model, settings=settings | {"mining.shard_size": 120, "denoise.shared_words": True})
    return request.param, run


def test_mined_negatives_are_distinct_and_equal_a_naive_search(trained, data):
    (scoring, run), corpus, queries = (
        trained,
        read_jsonl(data / "corpus.jsonl"),
        read_jsonl(data / "queries.jsonl")[4:14],
    )
    scores = naive_scores(
        run / "checkpoints/step-30", scoring, [row["text"] for row in queries], [row["text"] for row in corpus]
    )
    places = {row["_id"]: place for place, row in enumerate(corpus)}
    for number, (listed, expected) in enumerate(zip(list(api.negatives(run))[4:14], scores, strict=True), 4):
        assert len(set(listed["negative_ids"])) == 20
        np.testing.assert_allclose(listed["scores"], -np.sort(-np.delete(expected, number))[:20], atol=1e-4)
        np.testing.assert_allclose(
            listed["scores"], expected[[places[key] for key in listed["negative_ids"]]], atol=1e-4
        )


def test_it_learns_resumes_exports_searches_and_reports(trained, data, tmp_path):
    (scoring, run), corpus = trained, read_jsonl(data / "corpus.jsonl")
    status, out = api.status(run), api.export(run, tmp_path / "out", index=True)
    assert status["best"]["metrics"]["nDCG@10"] > status["refreshes"][0]["metrics"]["nDCG@10"]
    assert api.evaluate(data, out, split="dev")["AUC"] == pytest.approx(status["best"]["metrics"]["AUC"], abs=1e-4)
    expected = -np.sort(-naive_scores(out, scoring, ["bap fip"], [row["text"] for row in corpus])[0])[:5]
    for source in (out, run):
        np.testing.assert_allclose([hit.score for hit in api.search(source, "bap fip", k=5)], expected, atol=1e-4)
    assert api.suspects(run, 3) and api.report(run)["examples"] and api.estimate(config=run / "config.toml")["disk"]
    again = shutil.copytree(run, tmp_path / "again", ignore=shutil.ignore_patterns("step-40"))
    api.trainer(again)
    assert final_weights(again) == final_weights(run)


def test_maxsim_s_gradient_is_autograd_s():
    torch.manual_seed(0)
    queries, passages = (torch.randn(shape, requires_grad=True) for shape in ((3, 4, 8), (5, 6, 8)))
    padded, factors = queries * (torch.arange(4) < torch.tensor([[4], [1], [2]]))[:, :, None], torch.randn(3, 5)
    ours, naive = max_sim(padded, passages), torch.einsum("qid,pjd->qpij", padded, passages).amax(3).sum(2)
    torch.testing.assert_close(ours, naive)
    torch.testing.assert_close(
        *(torch.autograd.grad(scores, (queries, passages), factors, retain_graph=True) for scores in (ours, naive))
    )


@pytest.mark.parametrize("noise", [0.3, 30])
def test_candidates_overlap_brute_force_or_are_not_used(noise):
    torch.manual_seed(0)
    passages, queries = (
        torch.nn.functional.normalize(torch.randn(count, 1, 16) + noise * torch.randn(count, 8, 16), dim=2)
        for count in (4000, 100)
    )
    index = LateIndex(passages, partial(flat_index, "faiss"))
    assert (index.num_candidates(queries, 200) is None) == (noise == 30)
    (scores, found), exact = index.search(queries, 200), torch.einsum("qid,pjd->qpij", queries, passages).amax(3).sum(2)
    assert overlap(exact.topk(200).indices.numpy(), found) >= 0.95
    np.testing.assert_allclose(scores, exact.gather(1, torch.from_numpy(found)), atol=1e-4)


@pytest.mark.hub
@pytest.mark.parametrize("start", ["plain", "colbert-ir/colbertv2.0"])
def test_pylate_gives_the_same_scores(start, data, model, tmp_path):
    if not (python := os.environ.get("PYLATE_PYTHON")):
        pytest.skip("set PYLATE_PYTHON to a Python that has PyLate")
    api.prepare(
        tmp_path / "run", data=data, model=model if start == "plain" else start, settings={"model.scoring": "late"}
    )
    texts = [["bap fip", "Who wrote it, and when?"], ["bap, bar (bas)!", "It was written in 1851 by Melville. " * 40]]
    ours = api.load(tmp_path / "run/data/model")
    scores = max_sim(
        *(torch.from_numpy(ours.encode(part, role)) for part, role in zip(texts, ("query", "passage"), strict=True))
    )
    program = """
import json, sys
from pylate.models import ColBERT
queries, passages = json.loads(sys.argv[1])
for model in map(ColBERT, sys.argv[2:]):
    encoded = model.encode(queries, is_query=True), model.encode(passages, is_query=False)
    print(json.dumps([[float((query @ passage.T).max(1).sum()) for passage in encoded[1]] for query in encoded[0]]))
"""
    folders = [tmp_path / "run/data/model", *[start] * (start != "plain")]
    lines = subprocess.check_output([python, "-c", program, json.dumps(texts), *folders], text=True).splitlines()
    for line in lines[-len(folders) :]:
        np.testing.assert_allclose(scores, json.loads(line), atol=1e-3)


def test_the_maxp_preset_runs(data, tmp_path):
    toy = {"train.steps": 6, "train.lr_warmup_steps": 2, "train.checkpoint_every": 4, "data.bm25": "bm25s"}
    toy |= {"model.passage_tokens": 6, "model.query_tokens": 8}
    run = train(
        tmp_path / "run", preset="ance-doc-maxp", data=data, model=make_model(tmp_path / "m", "roberta"), settings=toy
    )
    status = api.status(run)
    assert status["state"] == "finished" and api.load(tmp_path / "run").encode(["bap"]).shape == (1, 4, 768)


@pytest.fixture
def pictured(tmp_path):
    """The positive, then: the same picture, another, a broken one, a missing one, none."""
    folder = write_beir(
        tmp_path / "shop", {}, {"q": "bap", "dev": "bar"}, {"train": [("q", "0", 1)], "dev": [("dev", "0", 1)]}
    )
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    Image.radial_gradient("L").save(folder / "a.png")
    Image.radial_gradient("L").save(folder / "b.jpg")
    noise.save(folder / "c.png")
    (folder / "d.png").write_bytes((folder / "c.png").read_bytes()[:99])
    names = ["a.png", "b.jpg", "c.png", "d.png", "gone.png", None]
    write_jsonl(
        folder / "corpus.jsonl", [{"_id": row, "text": f"bap {row}", "image": name} for row, name in enumerate(names)]
    )
    return folder


def weights_of(run):
    weigher = Weigher(context_of(Run(run)), Path(), None, Run(run).settings().mining)
    return weigher(1, {"weights": np.arange(1, 6)[None]}, NONE, np.zeros(1))[0]["weights"][0].tolist()


@pytest.mark.hub
def test_a_picture_like_the_positive_s_is_evidence_and_broken_ones_are_counted(pictured, prepare, caplog):
    caplog.set_level(logging.INFO, "ance")
    run = prepare(data=pictured, denoise__image_model="microsoft/resnet-50")
    same, other, *unread = weights = weights_of(run)
    assert same < 0.2 and other > 0.95 and unread == [1, 1, 1]
    assert "Read 3 images. Missing or broken: 2. Passages that name none: 1." in caplog.text
    (pictured / "b.jpg").unlink()
    assert weights_of(run) == weights


def test_clip_s_agreement_is_evidence(pictured, prepare, model, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text, vision = (
        sizes | {"vocab_size": 300, "bos_token_id": 2, "eos_token_id": 3},
        sizes | {"image_size": 32, "patch_size": 16},
    )
    torch.manual_seed(0)
    clip = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)
    ).eval()
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    for part in (clip, processor, tokenizer):
        part.save_pretrained(tmp_path / "clip")
    pixels = processor([Image.open(pictured / name).convert("RGB") for name in ("b.jpg", "c.png")], return_tensors="pt")
    found = clip(input_ids=tokenizer(["bap"], return_tensors="pt")["input_ids"], **pixels)
    expected = [1 - sigmoid(2 * cosine) for cosine in (found.text_embeds @ found.image_embeds.T)[0].tolist()]
    run = prepare(
        data=pictured, denoise__clip=tmp_path / "clip", denoise__relative_centre=0, denoise__centre=0, denoise__slope=2
    )
    assert weights_of(run) == pytest.approx([*expected, 1, 1, 1], abs=2e-3)
