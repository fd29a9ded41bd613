# Every target builds the extension and, unless it needs a GPU, makes the virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := fastnn/_kernels/native
SOURCES := pyproject.toml setup.py fastnn/_kernels/ops.py fastnn/_kernels/records.py \
	$(wildcard $(NATIVE)/*.pyx $(NATIVE)/*.pxi $(NATIVE)/src/*)
MINIMUM := build/minimum
ARM := $(abspath build/aarch64-python)/usr/bin/python
export FASTNN_REQUIRE_NATIVE := 1
# Packages are installed uncompiled. Without bytecode, each process that a test starts loses 4 s.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cuda-sim test-gpu lint bench bench-calls bench-clustering bench-models bench-wide bench-check bench-record bench-gpu experiment clean
.PHONY: test-minimum test-cuda-brief test-changed test-all FORCE
.PHONY: docs test-long test-install sanitize sanitize-address sanitize-thread test-clang test-aarch64

demo: $(VENV)/.built
	$(BIN)/python -m fastnn demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2 -m "not long"

test-minimum: export NUMBA_CACHE_DIR := $(abspath $(MINIMUM))/cache
test-minimum: $(VENV)/.built $(MINIMUM)/.installed
	$(MINIMUM)/bin/python -m pytest --numprocesses=2 --hypothesis-profile=brief -m "not long"

test-cuda-brief: $(VENV)/.cuda13
	$(BIN)/pytest --numprocesses=2 --cuda=emulator --hypothesis-profile=brief -m "not heavy" \
		-k "not float64" tests/kernels/test_training.py tests/cuda/test_device_arrays.py

test-cuda-brief test-cuda-sim: export XDG_CACHE_HOME := $(abspath build/cache)
test-cuda-sim: $(VENV)/.cuda13
	$(BIN)/pytest --numprocesses=2 --cuda=emulator --hypothesis-profile=brief -m "not heavy"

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

# Tests marked long, mutated files, a Dask cluster, a thousand fits and a table past 2**31 elements.
test-long: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2 -m long
	$(BIN)/python -m tests.files.mutate
	$(BIN)/pytest tests/distributed tests/endurance

test-install: $(VENV)/.dev
	$(BIN)/pytest tests/builds/test_installs.py

# Each of these builds a copy of the package in build/TARGET, and runs the native tests there.
sanitize: sanitize-address sanitize-thread

sanitize-address sanitize-thread test-clang test-aarch64: export OPENBLAS_NUM_THREADS := 1
# Left out: tests that run no kernel in this process or count allocations, and large ones that repeat others.
SELECTED := not numba and (not test_process or baseline or avx) and not where_slices_end \
	and (not still_coding or baseline-3) and not (test_pytorch or test_jax or load_little or first_calls) \
	and not where_they_lie
# A sanitizer ends the process, so pytest must not be holding its report back.
NATIVE_TESTS = -m pytest --capture=sys -k "$(SELECTED)" \
	tests/kernels tests/engine tests/builds/test_unpadded.py
HERE := $(abspath $(BIN))/python
runtime = $(shell g++ -print-file-name=$(1).so)

define build-copy
	rm -rf build/$@ && mkdir -p build/$@
	cp -R LICENSE README.md pyproject.toml setup.py fastnn tests build/$@
	cd build/$@ && $(1) setup.py --quiet build_ext --inplace --force
endef

SANITIZED := -Og -g1 -fno-wrapv -fno-sanitize-recover=all
# Not exported, or a rebuild of the working tree's own extension would get them too.
WITH_FLAGS = FASTNN_CXXFLAGS="$(FLAGS)"
sanitize-address: FLAGS := $(SANITIZED) \
	-fsanitize=address,undefined,float-cast-overflow --param=asan-instrumentation-with-call-threshold=0
sanitize-address: export ASAN_OPTIONS := detect_leaks=0:allocator_may_return_null=1:redzone=256
sanitize-address: export UBSAN_OPTIONS := print_stacktrace=1
sanitize-address: $(VENV)/.dev
	$(call build-copy,$(WITH_FLAGS) CXX=g++ $(HERE))
	cd build/$@ && nm -D $(NATIVE)/*.so | grep -q __asan_load
	cd build/$@ && $(WITH_FLAGS) LD_PRELOAD="$(call runtime,libasan) $(call runtime,libstdc++)" \
		$(HERE) $(NATIVE_TESTS) -p tests.builds.any_shape -p tests.builds.red_zones

# The entropies and min-max use no team.
sanitize-thread: FLAGS := $(SANITIZED) -fsanitize=thread
sanitize-thread: export TSAN_OPTIONS := halt_on_error=1:allocator_may_return_null=1
sanitize-thread: SELECTED += and not (test_entropy or test_min_max or test_fits and float64)
sanitize-thread: $(VENV)/.dev
	$(call build-copy,$(WITH_FLAGS) CXX=g++ $(HERE))
	cd build/$@ && nm -D $(NATIVE)/*.so | grep -q __tsan_write
	cd build/$@ && $(WITH_FLAGS) LD_PRELOAD=$(call runtime,libtsan) \
		$(HERE) $(NATIVE_TESTS) -p tests.builds.any_shape -p tests.builds.threaded --hypothesis-profile=brief

test-clang: $(VENV)/.dev
	$(call build-copy,CXX=clang++ $(HERE))
	cd build/$@ && $(HERE) $(NATIVE_TESTS)

test-aarch64: $(ARM)
	$(call build-copy,$(ARM))
	cd build/$@ && $(ARM) $(NATIVE_TESTS) --hypothesis-profile=brief --assert=plain

# The slow checks, and the files that each of them guards.
KERNELS := fastnn/_kernels fastnn/_engine fastnn/kernels
COMPILED := $(KERNELS) ':!fastnn/_kernels/cuda' ':!fastnn/_kernels/jit' setup.py tests/builds
guarded.test-cuda-sim := $(KERNELS) ':!$(NATIVE)' ':!fastnn/_kernels/jit' tests/cuda
guarded.test-long := $(KERNELS) fastnn/_base fastnn/_estimator fastnn/_io fastnn/modular \
	tests/distributed tests/endurance $$(git grep -l mark.long tests)
guarded.test-install := MANIFEST.in pyproject.toml setup.py fastnn/__main__.py tests/builds/test_installs.py
guarded.sanitize := $(COMPILED)
guarded.test-clang := $(COMPILED)
guarded.test-aarch64 := $(COMPILED)

# Runs a check unless it has passed on the very same files. Commit the digest that it leaves.
.ci/passed/%: FORCE
	@digest=$$(git ls-files -z --cached --others --exclude-standard $(guarded.$*) | sort -z \
		| xargs -0 sha256sum | sha256sum | cut -c -64); \
	if test -z "$(ALL)" && grep -qsx $$digest $@; then echo "$*: its files have not changed"; \
	else $(MAKE) $* && mkdir -p $(@D) && echo $$digest > $@; fi

test-changed: .ci/passed/test-cuda-sim .ci/passed/test-long
	$(MAKE) --jobs=2 --output-sync $(addprefix .ci/passed/,sanitize test-aarch64 test-install test-clang)

test-all: lint docs test test-minimum
	$(MAKE) test-changed ALL=1

docs: $(VENV)/.dev
	rm -rf build/site docs/api/generated
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs . build/site

lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(NATIVE)/*.pyx $(NATIVE)/*.pxi
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# ONLY is a pytest -k expression; the other benchmarks keep their figures. A failure is published too.
# The calls, the clustering, the models and the wide set have files of their own, each from any one machine.
timed.calls := benchmarks/test_calls.py
timed.clustering := $(addprefix benchmarks/test_,entropy.py legclust.py neighbors.py)
timed.models := $(addprefix benchmarks/test_,convolution.py models.py)
timed.wide := $(wildcard benchmarks/test_wide_*.py)
timed.figures := benchmarks \
	$(addprefix --ignore=,$(timed.calls) $(timed.clustering) $(timed.models) $(timed.wide))
bench: PART := figures
bench-calls: PART := calls
bench-clustering: PART := clustering
bench-models: PART := models
bench-wide: PART := wide
bench bench-calls bench-clustering bench-models bench-wide: $(VENV)/.bench
	$(BIN)/pytest $(timed.$(PART)) --save=benchmarks/$(PART).json -k "$(ONLY)"; status=$$?; \
		$(BIN)/python -m benchmarks.publish && exit $$status

bench-check: $(VENV)/.built
	$(BIN)/python -m benchmarks.guard

bench-record: $(VENV)/.built
	$(BIN)/python -m benchmarks.guard --record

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

# Polars and pyparsing are held at versions that the oldest scikit-learn and Matplotlib know.
$(MINIMUM)/.installed: pyproject.toml tests/builds/minimum_versions.py
	$(PYTHON) -m venv --clear $(MINIMUM)
	$(MINIMUM)/bin/pip install --quiet --no-compile $$($(PYTHON) tests/builds/minimum_versions.py) \
		pytest pytest-xdist hypothesis pandas pyarrow onnxruntime "polars==1.30.*" "pyparsing<3.3"
	touch $@

$(ARM): pyproject.toml tests/builds/aarch64-python.sh | $(BIN)/python
	rm -rf build/aarch64-python
	tests/builds/aarch64-python.sh build/aarch64-python $(BIN)/python
