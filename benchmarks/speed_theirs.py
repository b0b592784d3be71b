"""sentence-transformers' side of `speed.py`. It runs in the peer's environment, without ance."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import sentence_transformers as st
import torch
from common import read_beir, timed
from datasets import Dataset
from sentence_transformers.util import mine_hard_negatives
from transformers import TrainerCallback


def load(job: dict) -> st.SentenceTransformer:
    how, name = job["how"], job["model"]
    if job.get("scoring") == "late":
        from pylate.models import ColBERT

        plain = {"query_prefix": "", "document_prefix": "", "do_query_expansion": False, "skiplist_words": []}
        return ColBERT(name, document_length=job["tokens"], **plain)
    if how == "onnx-int8":
        folder = Path(job["data"]).parent / f"onnx-{Path(name).name}"
        target = "avx512_vnni" if torch.cpu._is_vnni_supported() else "avx2"
        if not folder.exists():
            exported = st.SentenceTransformer(name, backend="onnx", model_kwargs={"export": True})
            exported.save(str(folder))
            st.export_dynamic_quantized_onnx_model(exported, target, str(folder), file_suffix="int8")
        model = st.SentenceTransformer(str(folder), backend="onnx", model_kwargs={"file_name": "onnx/model_int8.onnx"})
    elif how == "openvino":
        model = st.SentenceTransformer(name, backend="openvino")
    else:
        rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), job["dropout"])
        model = st.SentenceTransformer(name, config_kwargs=rates)
        if job["work"] != "train":
            model.to({"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[how])
    model.max_seq_length = job["tokens"]
    return model


def texts(job: dict) -> tuple[list[str], dict[str, list[str]]]:
    corpus, queries, qrels = read_beir(Path(job["data"]))
    pairs = {
        "query": [queries[row[0]] for row in qrels["train"]],
        "positive": [corpus[row[1]] for row in qrels["train"]],
    }
    return list(corpus.values()), pairs


def encode(job: dict) -> dict:
    model, (passages, pairs) = load(job), texts(job)
    options = {"batch_size": job["encoding_batch"], "normalize_embeddings": True, "convert_to_tensor": True}
    model.encode(passages[: 2 * job["encoding_batch"]], **options)
    seconds, vectors = timed(lambda: model.encode(passages, **options).float().cpu(), job["repeats"])
    np.savez(job["vectors"], passages=vectors, queries=model.encode(pairs["query"], **options).float().cpu())
    return {"seconds": seconds}


def refresh(job: dict) -> dict:
    import faiss

    vars(faiss).pop("index_cpu_to_all_gpus", None)  # the peer calls it even with no GPU, where faiss-gpu crashes
    model, (passages, pairs) = load(job), texts(job)
    model.encode(passages[: 2 * job["encoding_batch"]], batch_size=job["encoding_batch"])
    options = {"num_negatives": 200, "range_max": 201, "output_format": "n-tuple", "batch_size": job["encoding_batch"]}
    options |= {"corpus": passages, "use_faiss": not torch.cuda.is_available(), "verbose": False}
    seconds, _ = timed(lambda: mine_hard_negatives(Dataset.from_dict(pairs), model, **options), job["repeats"])
    return {"seconds": seconds}


def objective(model: st.SentenceTransformer, job: dict) -> dict:
    if job.get("scoring") == "late":
        from pylate import losses, utils

        return {"loss": losses.Contrastive(model), "data_collator": utils.ColBERTCollator(model.tokenize)}
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    return {"loss": MultipleNegativesRankingLoss(model)}


def train(job: dict) -> dict:
    model, (passages, pairs), times = load(job), texts(job), []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            if torch.cuda.is_available() and len(times) + 1 in (job["warm_up"], job["warm_up"] + job["steps"]):
                torch.cuda.synchronize()
            times.append(time.perf_counter())

    triples = Dataset.from_dict(pairs | {"negative": random.Random(0).choices(passages, k=len(pairs["query"]))})
    with tempfile.TemporaryDirectory() as folder:
        arguments = st.SentenceTransformerTrainingArguments(
            folder,
            max_steps=job["warm_up"] + job["steps"],
            per_device_train_batch_size=job["batch_size"],
            dataloader_drop_last=True,
            bf16=job["how"] == "bf16",
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
        )
        st.SentenceTransformerTrainer(model, arguments, triples, callbacks=[Clock()], **objective(model, job)).train()
    return {"seconds": (times[-1] - times[job["warm_up"] - 1]) / job["steps"]}


if __name__ == "__main__":
    jobs = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[1]).write_text(json.dumps([globals()[job["work"]](job) for job in jobs]))
