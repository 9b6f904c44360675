# Each target does all of its own set-up. docs/installing.md describes them and these variables.
PYTHON ?= python3
BUILD ?= build
BUILD_TYPE ?= Release
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=
PYTEST_ARGS ?=
BENCH_ARGS ?=

# The tools of PYTHON's own environment count as installed.
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_path('scripts'))")
CONFIGURE = env cmake -S . -G Ninja -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python" --log-level=NOTICE $(CMAKE_ARGS)
COMPILE = env cmake --build
# Each worker holds a CUDA context, so their number is limited. Tests that share a slow fixture are marked as a group.
PYTEST_WORKERS = --numprocesses=$(JOBS) --maxprocesses=12 --dist=loadgroup
TIDY = xargs -0 -n 1 -P $(JOBS) clang-tidy --quiet -p $(BUILD)/tidy
# The sources in jit_pass share one parse of TorchScript's headers. See cmake/tidy/torch_headers.h.
TORCH_MODULE = --extra-arg=-fmodules --extra-arg=-fno-implicit-module-maps \
	--extra-arg="-fmodules-cache-path=$(abspath $(BUILD))/tidy/modules" \
	--extra-arg="-fmodule-map-file=$(CURDIR)/cmake/tidy/module.modulemap" \
	--extra-arg="-include$(CURDIR)/cmake/tidy/torch_headers.h"
CTEST = env ctest --output-on-failure --parallel $(JOBS) --test-dir

.NOTPARALLEL:
.PHONY: library demo test test-python test-cpp sanitize bench applications lint clean

library:
	@$(PYTHON) cmake/make_venv.py build --package $(BUILD)/python
	$(CONFIGURE) -B $(BUILD) -DCMAKE_BUILD_TYPE=$(BUILD_TYPE) -DTSFUSER_BUILD_TESTS=OFF
	$(COMPILE) $(BUILD) --parallel $(JOBS)

demo: library
	.venv/bin/python -m tsfuser demo

test: test-python test-cpp

test-python: library
	@$(PYTHON) cmake/make_venv.py test
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest $(PYTEST_WORKERS) $(PYTEST_ARGS)

test-cpp: library
	$(CONFIGURE) -B $(BUILD) -DTSFUSER_BUILD_TESTS=ON
	$(COMPILE) $(BUILD) --parallel $(JOBS)
	$(CTEST) $(BUILD)

# The C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer.
sanitize:
	@$(PYTHON) cmake/make_venv.py build
	$(CONFIGURE) -B $(BUILD)/sanitize -DCMAKE_BUILD_TYPE=Quick -DTSFUSER_BUILD_PYTHON=OFF -DTSFUSER_SANITIZE=address,undefined
	$(COMPILE) $(BUILD)/sanitize --parallel $(JOBS)
	ASAN_OPTIONS=protect_shadow_gap=0 UBSAN_OPTIONS=print_stacktrace=1 $(CTEST) $(BUILD)/sanitize

bench: applications
	@$(PYTHON) cmake/make_venv.py bench
	rm -rf $(BUILD)/applications
	.venv/bin/python bench/applications/potentials/run.py $(BUILD)/applications --atoms 1000 --changing 0
	.venv/bin/python bench/applications/serving/measure.py $(BUILD)/applications --warm-calls 16
	.venv/bin/python bench/applications/chart.py $(BUILD)/applications docs/applications.svg
	.venv/bin/python bench/compare.py --backends eager,nnc,inductor,tsfuser,optimize --json $(BUILD)/bench.json $(BENCH_ARGS)
	.venv/bin/python bench/chart.py $(BUILD)/bench.json docs/benchmark.svg

# Installs the third-party models that bench/applications runs.
applications: library
	@$(PYTHON) cmake/make_venv.py applications

lint:
	@$(PYTHON) cmake/make_venv.py lint
	git ls-files -z '*.cpp' '*.h' | xargs -0 clang-format --dry-run -Werror
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m ruff check
	.venv/bin/python -m mypy
	.venv/bin/python cmake/check_includes.py
	$(CONFIGURE) -B $(BUILD)/tidy -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DTSFUSER_WERROR=OFF
	rm -rf $(BUILD)/tidy/modules
	git ls-files -z 'jit_pass/*.cpp' | $(TIDY) $(TORCH_MODULE)
	git ls-files -z '*.cpp' ':!jit_pass/' | $(TIDY)

clean:
	rm -rf $(BUILD)
