PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test lint

demo: .venv/core
	@$(BIN)/python examples/quickstart.py

test: .venv/dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/core: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e . -r pyproject.toml --all-extras --group test --group lint
	@touch $@
