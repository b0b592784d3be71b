"""sentence-transformers' side of `race.py`: mine and train in rounds, and save the model after each."""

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

BATCH_SIZE = 32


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
    model = st.SentenceTransformer(job["model"])
    model.max_seq_length = job["tokens"]
    random.seed(job["seed"])  # the miner draws with it
    saved_at = []
    for number in range(job["rounds"]):
        rows = for_one_round(judged, job["steps"] * BATCH_SIZE)
        pairs = Dataset.from_dict({"query": [queries[r[0]] for r in rows], "positive": [corpus[r[1]] for r in rows]})
        triples = mine_hard_negatives(
            pairs,
            model,
            corpus=list(corpus.values()),
            range_min=job["range"][0],
            range_max=job["range"][1],
            num_negatives=max(1, round(job["steps"] * BATCH_SIZE / len(pairs))),  # a new one for each pass
            sampling_strategy="random",
            batch_size=128,
            verbose=False,
        )
        arguments = st.SentenceTransformerTrainingArguments(
            str(out / "work"),
            max_steps=job["steps"],
            learning_rate=job["lr"],
            warmup_steps=job["steps"] // 10,
            per_device_train_batch_size=BATCH_SIZE,
            batch_sampler="no_duplicates",
            seed=100 * job["seed"] + number,
            bf16=torch.cuda.is_bf16_supported() if has_gpu else torch.cpu._is_avx512_bf16_supported(),
            use_cpu=not has_gpu,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        loss = MultipleNegativesRankingLoss(model, scale=job["scale"])
        st.SentenceTransformerTrainer(model, arguments, triples, loss=loss).train()
        model.save(str(out / f"round-{number + 1}"), create_model_card=False)
        saved_at.append(time.time())
    (out / "saved_at.json").write_text(json.dumps(saved_at))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
