PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-slow test-with-tools test-image test-with-fuse chaos lint docs bench

demo: .venv/installed
	$(BIN)/sda demo

test: .venv/installed
	$(BIN)/python -m compileall -q cmd sda_common  # the tests start hundreds of processes
	PYTHONDONTWRITEBYTECODE= $(PYTEST) --numprocesses 4 -m "not slow"

test-slow: .venv/installed
	$(PYTEST) --numprocesses 2 -m slow  # each of these keeps a core busy

test-with-tools: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" pytest tests/with_tools

test-image: .venv/installed
	$(BIN)/pytest tests/with_image

test-with-fuse: .venv/installed
	$(BIN)/pytest tests/with_fuse

SEED ?= 1
FILES ?= 1000
FAULTS ?= 60
chaos: .venv/installed
	$(BIN)/python -m tests.chaos --seed $(SEED) --files $(FILES) --faults $(FAULTS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m docs.generate

bench: .venv/installed
	$(BIN)/python -m benchmarks $(PARTS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,dev]'
	touch $@
