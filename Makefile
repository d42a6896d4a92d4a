PYTHON ?= python3
BIN := .venv/bin
HEAVY := weights or slow or slurm

.PHONY: demo test test-heavy test-all gpu lint benchmark

demo: .venv/installed
	$(BIN)/probe demo

test: .venv/installed
	$(BIN)/pytest -n 2 -m "not ($(HEAVY))"

# The timeout suits a slow mirror of the hub. One of over 24 days, which may be set to mean "never", overflows in httpx.
test-heavy test-all: export HF_HUB_ETAG_TIMEOUT = 600

test-heavy: .venv/installed
	$(BIN)/pytest -n 2 -m "($(HEAVY)) and not exhaustive"

# Three workers keep two cores busy, since the heavy tests often wait.
test-all: .venv/installed
	$(BIN)/pytest -n 3 -m "not exhaustive"

gpu: .venv/installed
	$(BIN)/python -m benchmarks.gpu

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
