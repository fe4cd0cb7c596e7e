# Every target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet
MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
# The release that the demo and the real-model tests were run with.
TORCH ?= torch==2.13.0
# The image's tests run the NeMo Evaluator launcher, whose many libraries get an environment of their own.
LAUNCHER ?= $(VENV)/launcher/bin/nemo-evaluator-launcher

.PHONY: install demo test test-local test-slow test-real test-image lint docs bench clean

install: $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml framework.yml | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@

$(VENV)/.with-torch: pyproject.toml | $(BIN)/python
	$(INSTALL) '$(TORCH)' --editable '.[local]'
	@touch $@

$(VENV)/.with-server: $(VENV)/.installed $(VENV)/.with-torch
	$(BIN)/python -m pip install --quiet 'transformers[serving]' gguf
	@touch $@

demo: $(VENV)/.with-torch
	$(BIN)/ruler --backend hf --model $(MODEL) --dtype float32 --result_dir results --run_name demo-smol \
		--tasks niah_single_2,niah_multivalue --max_seq_length 512,1k,2k,4k --num_samples 2 \
		--answer_prefix assistant --tokens_to_generate 48 --claimed 8k
	@printf '\nIn short:\n'
	@$(BIN)/ruler report results/demo-smol --claimed 8k | grep -E '^(task|average|claimed|effective|cliff) ' | awk '!seen[$$1]++'
	@$(BIN)/ruler report results/demo-smol --claimed 8k --output results/demo-smol/report.html

test: install
	$(BIN)/python -m pytest -q -n 3 --dist worksteal

test-local: install $(VENV)/.with-torch
	$(BIN)/python -m pytest -q tests/test_loaded_model.py

test-slow: install
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m slow

test-real: $(VENV)/.with-server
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
	$(BIN)/lint-imports --no-logo

docs: install
	$(BIN)/python -m tests.support.reference

bench: install
	$(BIN)/python -m benchmarks.speed

clean:
	rm -rf $(VENV) build dist
