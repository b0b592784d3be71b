"""What only a GPU can run. The other tests use one too, where there is one."""

import numpy as np
import pytest
import torch
from toys import ance, make_model, sentences

from ance import api
from ance.inferencer.search.index import TorchIndex, flat_index
from ance.inferencer.search.index_choice import fastest_index
from ance.inferencer.search.precision import overlap
from ance.shared.devices.device import default_device
from ance.shared.model.backbones.kernels import HalfGPUKernels, Kernels
from ance.shared.model.encoding import Encoding
from ance.shared.model.saved.loading import load_encoder
from ance.shared.settings.schema import ModelSettings
from ance.shared.storage.ragged import Strings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TEXTS = Strings.of(sentences(500, longest=70))


def load(folder, kind="bert", **changes):
    return load_encoder(ModelSettings(name=str(make_model(folder, kind, **changes))), default_device())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert", "mpnet"])
def test_half_precision_gives_nearly_the_plain_vectors(kind, dtype, tmp_path):
    encoder = load(tmp_path, kind, initializer_range=0.1, hidden_size=64)
    fast = Encoding(encoder, HalfGPUKernels(dtype, compiled=kind == "bert"), token_budget=5000)
    assert fast.backbones[encoder].unpadded == (kind in ("bert", "roberta", "distilbert"))
    assert (fast(TEXTS, "passage") * Encoding(encoder)(TEXTS, "passage")).sum(1).min() > 0.999


def test_unpadded_gradients_are_nearly_the_plain_ones(tmp_path):
    encoder, gradients = load(tmp_path, initializer_range=0.1), []
    tokens = encoder.tokenize(TEXTS, "passage")
    for dtype in (torch.float32, torch.bfloat16):
        encoder.zero_grad()
        encoder(tokens, np.zeros(len(tokens), bool), 1, Kernels(dtype))[:, :5].sum().backward()
        gradients.append(torch.cat([p.grad.flatten() for p in encoder.parameters() if p.requires_grad]))
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()


def test_the_half_precision_search_finds_the_top_200():
    vectors, queries = (
        torch.nn.functional.normalize(torch.randn(count, 128, device="cuda")) for count in (100_003, 300)
    )
    expected = (queries @ vectors.T).topk(200).indices.cpu().numpy()
    assert overlap(expected, TorchIndex(vectors, half=True).search(queries, 200)[1]) > 0.99
    scores, places = flat_index(fastest_index(default_device(), exact=True), vectors).search(queries, 200)
    assert overlap(expected, places) > 0.9995  # but for ties; half precision fails this and the next
    np.testing.assert_allclose(scores, (queries @ vectors.T).topk(200).values.cpu(), atol=2e-6)


def test_really_running_out_of_memory_shrinks_the_batches(tmp_path):
    encoder = load(tmp_path, intermediate_size=16384)
    expected, cramped = Encoding(encoder)(TEXTS, "passage"), Encoding(encoder, token_budget=1 << 20)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 3e8) / torch.cuda.mem_get_info()[1])
    try:
        torch.testing.assert_close(cramped(TEXTS, "passage"), expected, atol=1e-5, rtol=0)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert cramped.token_budget < 4096


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_training_learns_and_repeats_to_the_bit(precision, prepare):
    settings = {"train__precision": precision, "mining__lag": 0, "train__steps": 200, "train__checkpoint_every": 50}
    runs = [prepare(name, **settings) for name in "ab"]
    for run in runs:
        ance("run", run)
    assert len({(run / "checkpoints/step-200/model.safetensors").read_bytes() for run in runs}) == 1
    assert api.status(runs[0])["best"]["metrics"]["nDCG@10"] > 0.4
