"""Tiny models and data, made on the spot, and real `ance` processes."""

import contextlib
import io
import json
import logging
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, as_completed
from pathlib import Path
from unittest import mock

import torch
import transformers

from ance import api
from ance.scripts.cli import main

WORDS = [f"{a}{b}{c}" for a in "bdfgklmn" for b in "aeiou" for c in "prstvz"]  # 240
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ANCE = [sys.executable, "-P", "-m", "ance.scripts"]
QUICK = {"train.steps": 40, "train.checkpoint_every": 10, "train.warm_start_steps": 10, "train.batch_size": 16}
QUICK |= {"train.lr": 3e-3, "mining.depth": 20}

ARCHITECTURES = {
    "bert": {},
    "roberta": {"max_position_embeddings": 65},
    "distilbert": {"hidden_dim": 64},
    "electra": {"embedding_size": 32},
    "mpnet": {},
    "modernbert": {"local_attention": 8, "bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3},
    "qwen3": {"num_key_value_heads": 2, "head_dim": 16},
}


def make_model(folder, kind="bert", **changes):
    vocabulary = [*SPECIAL, *WORDS, "query", "passage", ":"]
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    sizes |= {"vocab_size": len(vocabulary), "max_position_embeddings": 64, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **sizes | ARCHITECTURES.get(kind, {}) | changes)
    torch.manual_seed(0)
    auto = transformers.AutoModelForCausalLM if kind == "qwen3" else transformers.AutoModel
    auto.from_config(config).save_pretrained(folder)
    vocab = {word: number for number, word in enumerate(vocabulary)}
    transformers.BertTokenizer(vocab=vocab, model_max_length=60).save_pretrained(folder)
    return folder


def sentences(count, seed=0, longest=30):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(count)]


def write_beir(folder, corpus, queries, qrels):
    (folder / "qrels").mkdir(parents=True)
    for name, texts in (("corpus", corpus), ("queries", queries)):
        write_jsonl(folder / f"{name}.jsonl", [{"_id": key, "text": text} for key, text in texts.items()])
    for split, rows in qrels.items():
        lines = "".join(f"{query}\t{passage}\t{grade}\n" for query, passage, grade in rows)
        (folder / "qrels" / f"{split}.tsv").write_text(f"query-id\tcorpus-id\tscore\n{lines}")
    return folder


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def make_data(folder, num_passages=300):
    """Queries use other words than passages, one for one, but for the first. So a model can learn to beat BM25."""
    rng = random.Random(1)
    plain, synonym = WORDS[:60], dict(zip(WORDS[:60], WORDS[60:120], strict=True))
    corpus = {f"d{row}": " ".join(rng.sample(plain, rng.randint(4, 9))) for row in range(num_passages)}
    queries, qrels = {}, {"train": [], "dev": [], "test": []}
    for number in range(600):
        passage = f"d{number % num_passages}"
        first, *rest = rng.sample(corpus[passage].split(), 4)
        queries[f"q{number}"] = " ".join([first, *map(synonym.get, rest)])
        qrels["train" if number < 480 else "dev" if number < 540 else "test"].append((f"q{number}", passage, 1))
    corpus |= {"copy-of-d0": corpus["d0"], "echo-of-q1": queries["q1"]}
    qrels["train"] += [("q2", f"d{row}", 1) for row in range(10, 40)] + [("q3", "d50", 0)]
    return write_beir(folder, corpus, queries, qrels)


def flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def start(*arguments, env=None, command=ANCE):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
    return subprocess.Popen([*command, *map(str, arguments)], env=environment, **pipes)


def finish(process, expect=0, timeout=240):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == expect, err
    return out, err


def ance(*arguments, expect=0, env=None):
    return finish(start(*arguments, env=env), expect)


def cli(*arguments, expect=0):
    """Like `ance`, in this process, which saves the seconds that importing torch takes."""
    out, err, logger = io.TextIOWrapper(io.BytesIO()), io.StringIO(), logging.getLogger("ance")
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.multiple(logger, handlers=[], propagate=True),
        mock.patch("sys.argv", ["ance", *map(str, arguments)]),
    ):
        try:
            main()
        except SystemExit as ended:
            assert (ended.code or 0) == expect, err.getvalue()
    out.seek(0)
    return out.read(), err.getvalue()


def train(run, **request):
    """Both services as threads, for tests that are not about processes."""
    if request:
        api.prepare(run, **request)

    def serve(service, future):
        try:
            future.set_result(service(run))
        except BaseException as error:
            future.set_exception(error)

    services = {Future(): service for service in (api.trainer, api.inferencer)}
    for future, service in services.items():
        threading.Thread(target=serve, args=[service, future], daemon=True).start()
    for future in as_completed(services, timeout=240):
        future.result()
    return run


def wait_for(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def make_cross_encoder(folder):
    config = transformers.AutoConfig.from_pretrained(make_model(folder), num_labels=1, initializer_range=0.5)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return folder
