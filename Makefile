PYTHON ?= python3
BIN := .venv/bin
HEAVY := weights or slow or slurm

.PHONY: demo test test-heavy gpu lint benchmark

demo: .venv/installed
	$(BIN)/probe demo

test: .venv/installed
	$(BIN)/pytest -n 2 -m "not ($(HEAVY))"

# The timeout suits a slow mirror of the hub. One of over 24 days, which may be set to mean "never", overflows in httpx.
test-heavy: .venv/installed
	HF_HUB_ETAG_TIMEOUT=600 $(BIN)/pytest -n 2 -m "($(HEAVY)) and not exhaustive"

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
