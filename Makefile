# Every target makes the virtual environment and builds the extension if it has to.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := fastnn/_kernels/native
SOURCES := pyproject.toml setup.py $(NATIVE)/_core.pyx $(wildcard $(NATIVE)/src/*)
export FASTNN_REQUIRE_NATIVE := 1

.PHONY: demo test lint bench bench-check bench-record clean

demo: $(VENV)/.built
	$(BIN)/python -m fastnn demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2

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
