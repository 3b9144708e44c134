# make run        set up, then compare the five patterns for 15 minutes (ARGS="..." adds flags)
# make fast       build llama.cpp's server for this CPU, which later runs then use
# make test       the tests that need nothing compiled
# make test-more  the rest: the embedded engine, llama-server, Ollama, Chromium, Dask and frameworks
# make lint       ruff on all code, strict mypy on the source, and the direction of imports
# make speed      measure the figures in docs/speed.md
# make gpu        take the engine's build for this machine's GPU; the set-up tries it once
PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup gpu fast run test test-more lint speed

setup: .venv/.base

gpu: .venv/.base
	$(BIN)/python -m tools.gpu

fast: .venv/.base
	$(BIN)/python -m tools.fast

run: .venv/.base
	$(BIN)/python bench.py --suite auto --budget 15m $(ARGS)

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not more" $(ARGS)

test-more: .venv/.more .venv/.frameworks
	$(BIN)/python -m pytest -q -m more $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

speed: fast
	$(BIN)/python -m tools.speed $(ARGS)

.venv/.base: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or newer is needed: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@# Where the engine has no wheel, pip would compile it. Install the rest; tools.gpu names others.
	$(BIN)/pip install -q --only-binary xllamacpp -e . || { \
		grep -v ^xllamacpp requirements.txt > .venv/rest.txt && \
		$(BIN)/pip install -q -r .venv/rest.txt && $(BIN)/pip install -q --no-deps -e .; }
	$(BIN)/python -m tools.gpu
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.venv/.more: .venv/.dev
	@echo "Installing llama-cpp-python. The first time it compiles, for ten minutes or so."
	CMAKE_ARGS="-DLLAVA_BUILD=OFF $(CMAKE_ARGS)" $(BIN)/pip install -q -e ".[embedded,cluster]"
	touch $@

.venv/.frameworks: .venv/.dev examples/frameworks.txt
	$(BIN)/pip install -q -r examples/frameworks.txt
	touch $@
