# Each target does its own set-up, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint benchmark gpu

run: $(VENV)/.has-torchattacks
	$(BIN)/robustsign run $(ARGS)

test: $(VENV)/.has-torchattacks+cluster+dev
	$(BIN)/pytest $(ARGS)

# mypy cannot follow the mapping of four folders to one package, so it checks an assembled copy.
lint: $(VENV)/.has-torchattacks+cluster+dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typing && mkdir -p build/typing
	cp -R robustsign benchmarks build/typing && cp -R sim attacks classifiers build/typing/robustsign
	$(BIN)/mypy build/typing/robustsign build/typing/benchmarks

benchmark: run $(VENV)/.has-torchattacks+benchmarks
	$(BIN)/python -m benchmarks $(BENCHMARKS)

gpu: $(VENV)/.has-torchattacks+cluster+dev $(VENV)/.has-torchattacks+benchmarks
	$(BIN)/robustsign run --device cuda --run runs/gpu
	$(BIN)/pytest tests/robustsign/test_gpu.py
	$(BIN)/python -m benchmarks --device cuda --run runs/gpu

# A marker file names the extras that have been installed.
comma := ,
$(VENV)/.has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[$(subst +,$(comma),$*)]"
	touch $@
