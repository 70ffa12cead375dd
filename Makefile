# Everything is installed into .venv and built under build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
FUZZ_FLAGS ?= -max_total_time=600 -max_len=4096 -timeout=20 -artifact_prefix=build/fuzz/

VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Folders are listed too, so that removing a file also causes a rebuild.
PACKAGE_SOURCES := CMakeLists.txt pyproject.toml \
	$(shell find cmake include python src tools -name __pycache__ -prune -o -print)
C_FILES := $(shell find examples include src tests tools -name '*.[ch]')

.PHONY: install demo bench test test-python test-cpython test-gpu test-core test-binding sanitized fuzz lint \
	lint-c lint-python format clean
.NOTPARALLEL:

install: $(VENV)/.rushlight

demo: install
	$(BIN)/python examples/demo.py

bench: install
	$(BIN)/rushlight bench $(BENCH_FLAGS)

test: test-python test-core test-binding

test-python: install $(VENV)/.dev-tools
	$(BIN)/python -m pytest -n $(JOBS) --dist loadfile $(PYTEST_FLAGS)

# The tests of capture, which depends on the interpreter, on another CPython and a later PyTorch.
# Both come from conda-forge.
CPYTHON ?= 3.13
OTHER_TORCH ?= 2.14.1
CAPTURE_TESTS ?= tests/record tests/merge tests/runtime/test_bystanders.py \
	tests/arrays/test_semantics.py tests/arrays/test_generators.py
OTHER := build/cpython-$(CPYTHON)

test-cpython: $(OTHER)/env/.rushlight
	$(OTHER)/env/bin/python -m pytest -n $(JOBS) --dist loadfile $(CAPTURE_TESTS) $(PYTEST_FLAGS)

$(OTHER)/env/.tools:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels -c conda-forge \
		python=$(CPYTHON) pytorch-cpu=$(OTHER_TORCH) numpy pip
	$(@D)/bin/python -m pip install --quiet scikit-build-core pytest pytest-xdist hypothesis rich tqdm
	@touch $@

$(OTHER)/env/.rushlight: $(PACKAGE_SOURCES) $(OTHER)/env/.tools $(VENV)/.build-tools
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) SKBUILD_BUILD_DIR=$(OTHER)/package \
		$(@D)/bin/python -m pip install --quiet --no-build-isolation --no-deps .
	@touch $@

# Needs an NVIDIA GPU. RACE is the start of a command that still lacks its baseline.
RACE = $(BIN)/rushlight bench benchmarks/gpu_race.py -d cuda \
	--backend benchmarks/gpu_race.py:with_graphs --baseline

test-gpu: install $(VENV)/.dev-tools
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no GPU'"
	$(BIN)/python -m pytest -m gpu tests/cuda $(PYTEST_FLAGS)
	$(RACE) eager
	$(RACE) benchmarks/gpu_race.py:inductor_autotuned

sanitized: $(VENV)/.build-tools
	$(BIN)/cmake -S . -B build/sanitized -G Ninja --log-level=WARNING \
		-DRUSH_TESTS=ON -DRUSH_SANITIZE=ON -DCMAKE_C_FLAGS="-O1 -g1" \
		-DRUSH_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	$(BIN)/cmake --build build/sanitized --parallel $(JOBS)

test-core: sanitized
	$(BIN)/ctest --test-dir build/sanitized --parallel $(JOBS) --output-on-failure

# The extension under ASan and UBSan. Each Python object gets memory of its own, so that a wrong
# reference count shows. ASan must find C++'s runtime loaded, or PyTorch cannot throw.
BINDING_TESTS ?= $(addprefix tests/record/test_,bytecode.py guards.py hidden_state.py resuming.py state.py wrap.py) \
	tests/generated/test_random_control_flow.py tests/runtime/test_bystanders.py \
	tests/merge/test_joins.py tests/merge/test_loops_over_data.py \
	tests/autograd/test_autograd_graph.py tests/operators/test_errors.py

test-binding: sanitized install $(VENV)/.dev-tools
	rm -rf build/sanitized/python && cp -r python build/sanitized/
	cp build/sanitized/_core.*.so build/sanitized/python/rushlight/
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
		PYTHONPATH=$(CURDIR)/build/sanitized/python \
		$(BIN)/python -m pytest --capture=sys $(BINDING_TESTS) $(PYTEST_FLAGS)

# Needs Clang. What a fuzzer finds is left in build/fuzz.
fuzz: $(VENV)/.build-tools
	$(BIN)/cmake -S . -B build/fuzz -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang \
		-DRUSH_FUZZ=ON -DRUSH_SANITIZE=ON -DCMAKE_C_FLAGS="-O1 -g1"
	$(BIN)/cmake --build build/fuzz --parallel $(JOBS)
	mkdir -p build/fuzz/graphs build/fuzz/weights
	build/fuzz/tests/fuzz/fuzz_graph $(FUZZ_FLAGS) build/fuzz/graphs tests/graphs
	build/fuzz/rushc run tests/graphs/passes/fold_small.rush -o build/fuzz/weights/first
	build/fuzz/tests/fuzz/fuzz_weights $(FUZZ_FLAGS) build/fuzz/weights

lint: lint-python lint-c

lint-python: install $(VENV)/.dev-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lint-c: $(VENV)/.dev-tools
	@echo clang-format
	@$(BIN)/clang-format --dry-run -Werror $(C_FILES)
	$(BIN)/cmake -S . -B build/lint -G Ninja --log-level=WARNING \
		-DRUSH_TESTS=ON -DRUSH_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	@echo clang-tidy
	@echo $(filter-out examples/export_agent.c,$(filter %.c,$(C_FILES))) | xargs -n 4 -P $(JOBS) $(BIN)/clang-tidy -p build/lint --quiet

format: $(VENV)/.dev-tools
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

clean:
	rm -rf build dist $(VENV)/.rushlight

# PyTorch goes in first and by its exact version, or pip would pick the newest build.
$(VENV)/.build-tools:
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch==2.13.0
	$(PIP) numpy scikit-build-core cmake ninja
	@touch $@

$(VENV)/.dev-tools: requirements-dev.txt $(VENV)/.build-tools
	$(PIP) -r requirements-dev.txt
	@touch $@

$(VENV)/.rushlight: $(PACKAGE_SOURCES) $(VENV)/.build-tools
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) SKBUILD_BUILD_DIR=build/package $(PIP) --no-build-isolation .
	@touch $@
