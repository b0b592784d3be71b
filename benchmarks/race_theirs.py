"""sentence-transformers' side of `race.py`: in-batch negatives alone, or rounds of mining and training."""

import json
import math
import random
import sys
import time
from collections import defaultdict
from pathlib import Path

import sentence_transformers as st
import torch
from common import read_beir
from datasets import Dataset
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.util import mine_hard_negatives

PASSAGES_A_STEP = 64  # so many pairs, or half as many triples


def for_one_round(judged: list[tuple], num_read: int) -> list[tuple]:
    """Where a round reads few of the pairs, as many for each query. Otherwise the queries with hundreds of positives
    fill it, each with the same mined negative every time, and NFCorpus learns nothing.
    """
    if len(judged) <= num_read:
        return judged
    by_query = defaultdict(list)
    for row in judged:
        by_query[row[0]].append(row)
    most = math.ceil(num_read / len(by_query))
    return [row for rows in by_query.values() for row in random.sample(rows, min(most, len(rows)))]


def main(job: dict) -> None:
    out, has_gpu = Path(job["out"]), torch.cuda.is_available()
    corpus, queries, qrels = read_beir(Path(job["data"]))
    judged = [row for row in qrels["train"] if row[2] > 0]
    has_bf16 = torch.cuda.is_bf16_supported() if has_gpu else torch.cpu._is_avx512_bf16_supported()
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}  # as in ance
    model = st.SentenceTransformer(job["model"], config_kwargs=no_dropout)
    mine = torch.autocast(model.device.type, torch.bfloat16, enabled=has_bf16)(mine_hard_negatives)
    model.max_seq_length = job["tokens"]
    random.seed(job["seed"])  # the miner draws with it
    saved_at = []
    size = PASSAGES_A_STEP // 2 if job["rounds"] else PASSAGES_A_STEP
    for number in range(max(1, job["rounds"])):
        rows = for_one_round(judged, job["steps"] * size)
        examples = Dataset.from_dict({"query": [queries[r[0]] for r in rows], "positive": [corpus[r[1]] for r in rows]})
        if job["rounds"]:
            examples = mine(
                examples,
                model,
                corpus=list(corpus.values()),
                range_max=job["ranks"],
                num_negatives=max(1, round(job["steps"] * size / len(examples))),  # a new one for each pass
                sampling_strategy="random",
                batch_size=128,
                verbose=False,
            )
        arguments = st.SentenceTransformerTrainingArguments(
            str(out / "work"),
            max_steps=job["steps"],
            learning_rate=job["lr"],
            warmup_steps=job["steps"] // 10,
            learning_rate_mapping={"word_embeddings": job["words"] * job["lr"]},
            per_device_train_batch_size=size,
            batch_sampler="no_duplicates",
            seed=100 * job["seed"] + number,
            bf16=has_bf16,
            use_cpu=not has_gpu,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        loss = MultipleNegativesRankingLoss(model, scale=job["scale"])
        st.SentenceTransformerTrainer(model, arguments, examples, loss=loss).train()
        model.save(str(out / f"round-{number + 1}"), create_model_card=False)
        saved_at.append(time.time())
    (out / "saved_at.json").write_text(json.dumps(saved_at))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
