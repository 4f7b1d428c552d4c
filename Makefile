# Each target sets up the environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4

.PHONY: demo test test-slow test-long test-browser examples lint docs bench

demo: $(VENV)/.base
	$(BIN)/compjax demo --out out/demo

test: $(VENV)/.dev
	$(PYTEST) --dist loadgroup $(ONLY)

test-slow: $(VENV)/.dev
	$(PYTEST) --dist loadgroup -m slow

test-long: $(VENV)/.dev
	$(PYTEST) --dist loadgroup -m long

test-browser: $(VENV)/.browser
	$(BIN)/pytest -m browser tests/widgets

examples: $(VENV)/.dev
	$(PYTEST) -m examples $(ONLY)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build

# The accelerator's table needs no peer, and PyTorch would bring CUDA libraries of its own.
bench: $(VENV)/.$(if $(filter-out accelerator,$(or $(ONLY),all)),bench,base)
	$(BIN)/python benchmarks/run.py "$(DATA)" $(ONLY)

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.dev $(VENV)/.browser $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) ".[$*]"
	touch $@
