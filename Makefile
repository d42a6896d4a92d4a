PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all test-gpu lint benchmark

demo: .venv/installed
	$(BIN)/probe demo

test: .venv/installed
	$(BIN)/pytest -m "not weights and not slow and not slurm" -n 2

test-all: .venv/installed
	$(BIN)/pytest -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
