# Each target makes the virtual environment that it needs.
PYTHON ?= python3

.PHONY: demo docs test test-gpu test-simulated-gpu test-lowest test-arm lint bench fuzz dist image image-test

demo: .venv/demo/ready
	.venv/demo/bin/singa train --epochs 5

# `make test ENV=everything` adds every optional part, and PyTorch and JAX as oracles.
ENV ?= test
test: .venv/$(ENV)/ready $(if $(filter everything,$(ENV)),.venv/everything/cudnn)
	.venv/$(ENV)/bin/pytest -n auto --dist worksteal $(PYTEST_FLAGS)

# For a CUDA machine, perhaps with no network: it uses the packages that $(PYTHON) already has.
test-gpu: export PYTHONPATH := $(CURDIR)/src:$(PYTHONPATH)
test-gpu:
	$(PYTHON) -c "from singa import device; print(device.device_query(0, verbose=True))"
	SINGA_TEST_DEVICES=cuda $(PYTHON) -m pytest -q -n 12 -k "cuda or nvrtc"
	$(PYTHON) -m singa train --device cuda --epochs 5
	$(PYTHON) benchmarks/gpu.py

# The kernels' tests and the demo, on simulated CUDA cards with no system toolkit in sight.
SIMULATED = PYTHONPATH=tests .venv/simulated/bin/python -m support.simulated_card
test-simulated-gpu: .venv/simulated/ready .venv/simulated/cudnn
	SINGA_TEST_DEVICES=cuda $(SIMULATED) pytest -q -k cuda -m "not real_card" tests/gpu tests/kernels
	$(SIMULATED) singa train --device cuda --epochs 1

# The tests, with the lowest version allowed of each dependency.
test-lowest: .venv/lowest/ready
	.venv/lowest/bin/pytest $(PYTEST_FLAGS)

# The CPU's kernels on an emulated 64-bit Arm processor. qemu itself aborts when a forked child
# starts a thread, and it adds a thread to those that the test of idle workers counts.
test-arm: .venv/arm/ready
	.venv/arm/bin/python -m pytest tests/kernels tests/cpu -k "not fork and not idle" $(PYTEST_FLAGS)

# mypy reads the optional parts' types.
lint: .venv/everything/ready
	.venv/everything/bin/ruff check .
	.venv/everything/bin/ruff format --check .
	.venv/everything/bin/mypy
	.venv/everything/bin/lint-imports --no-logo

# The manual, into site/.
docs: .venv/docs/ready
	NO_MKDOCS_2_WARNING=1 .venv/docs/bin/mkdocs build

# Each parser for FUZZ_SECONDS, then FUZZ_SEEDS cases of each kind of kernel between guard pages.
FUZZ_SECONDS ?= 60
FUZZ_SEEDS ?= 100
fuzz: .venv/fuzz/ready
	for target in binfile snapshot pickle states image-list table csv-line; do \
	  .venv/fuzz/bin/python tools/fuzz.py $$target $(FUZZ_SECONDS) || exit; done
	PYTHONPATH=tests .venv/fuzz/bin/python -m support.random_kernels 100 $(FUZZ_SEEDS)

bench: .venv/bench/ready
	.venv/bench/bin/python benchmarks/compare.py $(BENCH_FLAGS)

# The wheel is built from the sdist, so a file that the sdist lacks is missed here.
dist: .venv/dist/ready
	rm -rf dist
	.venv/dist/bin/python -m build
	.venv/dist/bin/twine check --strict dist/*

# `make image TARGET=devel-cpu`, or `make image IMAGE_FLAGS='--build-arg EXTRAS=onnx,serve'`.
TARGET ?= runtime-cpu
image:
	$(PYTHON) packaging/image.py $(IMAGE_FLAGS) $(TARGET)

image-test:
	$(PYTHON) packaging/image.py $(IMAGE_FLAGS) runtime-cpu singa train

EXTRAS_dist = [release]
EXTRAS_test = [test]
EXTRAS_simulated = [test,nvrtc]
EXTRAS_fuzz = [fuzz]
EXTRAS_docs = [docs]
EXTRAS_bench = [peers]
EXTRAS_everything = [test,peers,all,browser,docs,nvrtc,schemas]

.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/python -m pip install --quiet --editable '.$(EXTRAS_$*)'
	.venv/$*/bin/python -m compileall -q src
	touch $@

# cuDNN's frontend, for the simulated card. Its dependencies are large, and serve other operations.
.venv/%/cudnn: .venv/%/ready
	.venv/$*/bin/python -m pip install --quiet --no-deps --upgrade nvidia-cudnn-frontend
	touch $@

# onnx is left out, since it needs more than our lowest protobuf and ml_dtypes. The last install
# lowers whatever another dependency has raised.
LOWEST = .venv/lowest/bin/uv pip install --quiet --python .venv/lowest --resolution lowest-direct
.venv/lowest/ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv/lowest
	.venv/lowest/bin/python -m pip install --quiet hypothesis pytest uv
	$(LOWEST) --editable '.[lmdb,mpi,opencl,parquet,serve,sklearn,tensorboard]'
	$(LOWEST) --upgrade --no-deps --requirements pyproject.toml
	touch $@

.venv/arm/ready: pyproject.toml packaging/arm.sh
	packaging/arm.sh .venv/arm $(PYTHON) -m pip
	touch $@
