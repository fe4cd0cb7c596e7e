# Every target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
# The release that the demo and the real-model tests were run with.
TORCH ?= torch==2.13.0
# The image's tests run the NeMo Evaluator launcher, whose many libraries get an environment of their own.
LAUNCHER ?= $(VENV)/launcher/bin/nemo-evaluator-launcher

.PHONY: install demo test test-real test-image lint bench clean

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml framework.yml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev,nemo,datasets]'
	@touch $@

$(VENV)/.with-torch: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet '$(TORCH)' 'transformers[serving]' --editable '.[local]'
	@touch $@

demo: $(VENV)/.with-torch
	$(BIN)/ruler --backend hf --model $(MODEL) --dtype float32 --result_dir results --run_name demo \
		--tasks niah_single_1,niah_multikey_2,vt,qa_1 --max_seq_length 1k,2k --num_samples 4 \
		--answer_prefix assistant --claimed 8k

test: install
	$(BIN)/python -m pytest -q -n 2

test-real: $(VENV)/.with-torch
	$(BIN)/python -m pytest -q -m real

$(VENV)/launcher/bin/nemo-evaluator-launcher: | install
	$(PYTHON) -m venv $(VENV)/launcher
	$(VENV)/launcher/bin/python -m pip install --quiet nemo-evaluator-launcher==0.2.6

test-image: install $(LAUNCHER)
	LAUNCHER='$(LAUNCHER)' $(BIN)/python -m pytest -q -m image

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m benchmarks.speed

clean:
	rm -rf $(VENV) build dist
