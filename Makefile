# Each target installs what it lacks: Debian packages, and Python packages in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
JOBS ?= $(shell nproc)

.PHONY: help build demo lint format test test-full test-arm64 wheel portable-wheel clean system-packages
.NOTPARALLEL:

help:
	@echo "make demo       build, then rank sentences with a pretrained MiniLM"
	@echo "make build      build the library, and make $(VENV) import this working tree"
	@echo "make test       linters, C++ tests and Python tests"
	@echo "make test-full  those, large models, a Ray cluster, a browser, the sanitizers and the fuzzers"
	@echo "make test-arm64 the op tests, compiled for 64-bit Arm and run under qemu"
	@echo "make lint       linters only; 'make format' mends what it can"
	@echo "make wheel      a self-contained wheel in dist/; 'make portable-wheel' builds it for glibc 2.17"

system-packages:
	@PYTHON=$(PYTHON) scripts/install_system_packages.sh

$(BIN)/camshaft: pyproject.toml | system-packages
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --group build
	$(BIN)/python -m pip install --quiet --no-build-isolation -C wheel.cmake=false -C wheel.py-api=py3 -C editable.mode=inplace -e .
	@touch $@

# One of pyproject.toml's dependency groups.
$(VENV)/%.installed: $(BIN)/camshaft
	$(BIN)/python -m pip install --quiet --group $*
	@touch $@

# A group whose pins clash with the others'. It goes in a folder of its own, without its dependencies.
$(VENV)/%.apart: $(BIN)/camshaft
	rm -rf $(VENV)/$*
	$(BIN)/python -m pip install --quiet --no-deps --target $(VENV)/$* --group $*
	@touch $@

build: $(BIN)/camshaft
	cmake --preset dev --log-level=WARNING -DCAMSHAFT_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	cmake --build --preset dev --parallel $(JOBS) --target _core _trt camshaft-trtexec hosts

demo: $(VENV)/demo.installed build
	@if [ -e /dev/nvidiactl ]; then $(BIN)/python -m pip install --quiet --group cuda; fi
	$(BIN)/python examples/rank_sentences.py

lint: $(VENV)/test.installed build
	$(BIN)/python scripts/lint.py

format: $(VENV)/test.installed
	$(BIN)/python scripts/lint.py --fix --no-tidy

test: lint $(VENV)/triton.apart $(VENV)/optimum.apart
	cmake --build --preset dev --parallel $(JOBS)
	ctest --preset dev --parallel $(JOBS)
	@$(BIN)/python -m pytest -q

test-full: $(VENV)/full.installed test
	@PYTHON=$(PYTHON) scripts/install_system_packages.sh clang libclang-rt-dev chromium
	$(BIN)/python scripts/lint.py --all
	for preset in asan tsan; do \
	  cmake --preset $$preset && cmake --build --preset $$preset --parallel $(JOBS) && ctest --preset $$preset || exit; \
	done
	@$(BIN)/python -m pytest -q -m full

test-arm64:
	@PYTHON=$(PYTHON) scripts/install_system_packages.sh g++-aarch64-linux-gnu qemu-user
	cmake --preset arm64 --log-level=WARNING
	cmake --build --preset arm64 --parallel $(JOBS)
	ctest --preset arm64

wheel: $(VENV)/wheel.installed
	$(BIN)/python scripts/build_wheel.py dist

portable-wheel: $(VENV)/wheel.installed
	$(BIN)/python scripts/build_wheel.py --portable dist

clean:
	rm -rf build build-* dist python/camshaft/*.so
