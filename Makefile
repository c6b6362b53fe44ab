PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu-check slurm-check bench published

demo: .venv/.with-base
	$(BIN)/multiact -m sweep=demo

test: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

gpu-check: .venv/.with-dev
	$(BIN)/python -m benchmarks.gpu

slurm-check: .venv/.with-dev
	scripts/with-slurm $(BIN)/pytest -m slurm

bench: .venv/.with-dev .venv/.with-bench
	$(BIN)/python -m benchmarks.versus
	$(BIN)/python -m benchmarks.breadth
	$(BIN)/python -m benchmarks.precision
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.activations
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.counts
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.error_rates
	$(BIN)/python -m benchmarks.rounds
	$(BIN)/python -m benchmarks.search

published: .venv/.with-base
	BIN=$(BIN) scripts/publish

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
