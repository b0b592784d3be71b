# Each target makes its own environment in .venv, from the pinned versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test lint soak benchmark race gpu

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/ance demo

# The tests start many processes, which should not each compile the source.
test: $(READY)
	$(BIN)/python -m compileall -q api inferencer scripts shared trainer
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

soak: $(READY)
	$(BIN)/python tests/soak.py

# DATA is the folder of benchmark data that docs/performance.md describes.
benchmark: $(READY) .venv-peers .venv-pylate
	$(BIN)/python benchmarks/speed.py $(DATA) --peer-python .venv-peers/bin/python --pylate-python .venv-pylate/bin/python

race: $(READY)
	$(BIN)/python benchmarks/race.py $(DATA)

# Needs no network. TOKENIZER is the folder of any model with BERT's uncased vocabulary.
gpu: $(READY)
	$(BIN)/pytest --numprocesses 4 tests/gpu
	$(BIN)/python benchmarks/speed.py $(DATA) --random-weights $(TOKENIZER) --work encode train
	$(BIN)/python benchmarks/speed.py $(DATA) --random-weights $(TOKENIZER) --work train --dropout 0
	$(BIN)/python benchmarks/whole_run.py $(DATA) $(TOKENIZER)

# These pin older libraries, so each gets an environment of its own.
.venv-peers:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet torch==2.13.0 'sentence-transformers[onnx,openvino]' 'huggingface-hub<1' datasets faiss-cpu

.venv-pylate:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet torch==2.13.0 sentence-transformers==5.3.0 'transformers<=5.3.0' accelerate datasets ujson
	$@/bin/pip install --quiet --no-deps pylate==1.6.0 fast-plaid fastkmeans # fast-plaid would replace torch
