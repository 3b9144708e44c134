# make run     set up, then run the skills pattern on a local model (ARGS="..." adds flags)
# make test    set up, then run the tests
# make lint    ruff on all code, and strict mypy on the source
# make speed   measure the figures in docs/speed.md
PYTHON ?= python3
BIN := .venv/bin

ifeq ($(shell uname -sm),Darwin arm64)
GPU := -DGGML_METAL=ON
else ifneq ($(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),)
NVCC := $(firstword $(CUDACXX) $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
ifneq ($(NVCC),)
GPU := -DGGML_CUDA=ON -DCMAKE_CUDA_COMPILER=$(NVCC)
else
$(warning There is an NVIDIA GPU but no nvcc, so the build is for the CPU. Install the CUDA toolkit and run make again.)
endif
endif
# Named for the build, so that a GPU that turns up later gets one of its own.
ENGINE := .venv/.engine-$(if $(GPU),gpu,cpu)

.PHONY: setup run test lint speed

setup: $(ENGINE)

run: $(ENGINE)
	$(BIN)/python bench.py --pattern skills --seed 42 $(ARGS)

test: $(ENGINE) .venv/.dev
	$(BIN)/python -m pytest -q $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

speed: $(ENGINE) .venv/.dev .tools/peers/.done
	$(BIN)/python -m tools.speed --peers .tools/peers/bin/python $(ARGS)

.venv/.base: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or newer is needed: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

# pip's cache knows nothing of CMAKE_ARGS, and would hand a GPU machine an earlier CPU build.
$(ENGINE): .venv/.base
	@echo "Installing llama-cpp-python for the $(if $(GPU),GPU,CPU). The first time it compiles, for ten minutes or so."
	$(if $(GPU),test -e $@ || $(BIN)/pip uninstall -q -y llama-cpp-python)
	CMAKE_ARGS="-DLLAVA_BUILD=OFF $(GPU) $(CMAKE_ARGS)" $(BIN)/pip install -q $(if $(GPU),--no-cache-dir) -e ".[embedded]"
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.tools/peers/.done: tools/speed/peers.txt
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/pip install -q -r tools/speed/peers.txt
	touch $@
