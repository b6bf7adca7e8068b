# Each target makes the virtual environment that it needs.
PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv/demo/ready
	.venv/demo/bin/singa train

# `make test ENV=everything` adds every optional part, and PyTorch and JAX as oracles.
ENV ?= test
test: .venv/$(ENV)/ready lint
	.venv/$(ENV)/bin/pytest -n auto --dist loadfile $(PYTEST_FLAGS)

lint: .venv/$(ENV)/ready
	.venv/$(ENV)/bin/ruff check .
	.venv/$(ENV)/bin/ruff format --check .
	.venv/$(ENV)/bin/mypy
	.venv/$(ENV)/bin/lint-imports

bench: .venv/bench/ready
	.venv/bench/bin/python benchmarks/compare.py $(BENCH_FLAGS)

EXTRAS_test = [test]
EXTRAS_bench = [peers]
EXTRAS_everything = [test,peers,all]

.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/python -m pip install --quiet --editable '.$(EXTRAS_$*)'
	touch $@
