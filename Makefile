# Needs only Python 3.11+ and make: each target creates the virtual environment if it is missing.

VENV ?= .venv
BIN = $(VENV)/bin
SNAKEMAKE_PLUGIN = deploy/snakemake-executor-plugin-nestor
IS_RECENT = import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c '$(IS_RECENT)' 2>/dev/null && echo $$python && break; done)

# Without cached bytecode, each of Nestor's processes would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --config-file $(SNAKEMAKE_PLUGIN)/pyproject.toml
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) dist .hypothesis .*_cache

$(BIN)/pip:
	$(or $(PYTHON),$(error Nestor needs Python 3.11 or later; name one with PYTHON=)) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml $(SNAKEMAKE_PLUGIN)/pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]' \
		--editable $(SNAKEMAKE_PLUGIN)
	@touch $@ $(VENV)/.installed
