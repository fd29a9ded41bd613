# Every target builds the extension and, unless it needs a GPU, makes the virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := fastnn/_kernels/native
SOURCES := pyproject.toml setup.py $(NATIVE)/_core.pyx $(wildcard $(NATIVE)/src/*)
export FASTNN_REQUIRE_NATIVE := 1

.PHONY: demo test test-cuda-sim test-gpu lint bench bench-check bench-record bench-gpu experiment clean

demo: $(VENV)/.built
	$(BIN)/python -m fastnn demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2

test-cuda-sim: export XDG_CACHE_HOME := $(abspath build/cache)
test-cuda-sim: $(VENV)/.cuda13
	$(BIN)/pytest --numprocesses=2 --cuda=emulator --hypothesis-profile=brief -m "not heavy"
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/pytest --numprocesses=2 --cuda=simulator

# A machine with a GPU may have no network, so these two use the packages that $(PYTHON) has.
test-gpu: GPU_TESTS := $(PYTHON) -m pytest --numprocesses=auto --maxprocesses=8 --cuda=card
test-gpu:
	$(PYTHON) setup.py --quiet build_ext --inplace
	$(GPU_TESTS) tests/cuda/test_compilation.py  # fills the cache, a kernel to a worker
	$(GPU_TESTS)
	compute-sanitizer --target-processes=all --report-api-errors=no --error-exitcode=1 \
		$(GPU_TESTS) --hypothesis-profile=brief -m "not heavy"

bench-gpu:
	$(PYTHON) setup.py --quiet build_ext --inplace
	$(PYTHON) -m pytest benchmarks/gpu

lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(NATIVE)/_core.pyx
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/pytest benchmarks

bench-check bench-record: bench-%: $(VENV)/.bench
	$(BIN)/pytest benchmarks --$*

experiment: $(VENV)/.built
	$(BIN)/python -m benchmarks.modular_paper

clean:
	rm -rf $(VENV) build *.egg-info $(NATIVE)/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@ $(VENV)/.built

# The oldest compiler of CUDA 13, which copes with less than the newest.
$(VENV)/.cuda13: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[dev,cuda13]" \
		"cuda-toolkit[nvjitlink]==13.0.*"
	touch $@ $(VENV)/.dev $(VENV)/.built
