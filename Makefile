PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test test-servers test-kills test-live lint bench

demo: .venv/core
	@$(BIN)/python examples/quickstart.py

test: .venv/dev
	$(BIN)/pytest -n 2 $(ARGS)

# Starts throwaway servers on loopback. Needs initdb, postgres, pgbouncer and temporal on PATH.
test-servers: .venv/dev
	REQUIRE_SERVERS=1 $(BIN)/pytest -m "postgres or temporal" $(ARGS)

test-kills: .venv/dev
	KILLS=1000 $(BIN)/pytest --timeout 3600 -m "not postgres" tests/durable -k random_kills $(ARGS)

# Calls real models with your keys, and is billed. docs/reference/building.md says how to choose them.
test-live: .venv/dev
	LIVE=1 $(BIN)/pytest --timeout 1800 tests/durable/models/test_live.py $(ARGS)

# One peer, pi-durable, needs Node 22.19 or later on PATH.
bench: .venv/core .venv-peers/ready benchmarks/peers/pi/node_modules
	.venv-peers/bin/python benchmarks/peers/compare.py --python $(BIN)/python $(ARGS)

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

.venv-peers/ready: benchmarks/peers/requirements.txt | $(BIN)/uv
	$(PYTHON) -m venv --without-pip .venv-peers
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-peers/bin/python -r $<
	@touch $@

benchmarks/peers/pi/node_modules: benchmarks/peers/pi/package.json
	npm install --prefix $(@D) --engine-strict --ignore-scripts --no-package-lock --no-audit --no-fund
	@touch $@
