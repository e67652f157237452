PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The speech corpus and frozen trials. Only `models` and `benchmark` need them.
CORPUS ?= ../shared/corpus
# Transcribed speech sets for `models`: see docs/training.md.
SPEECH ?= build/speech

.PHONY: demo demo-call test test-slow test-all lint models benchmark gateway-image

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

demo-call: $(VENV)/.test
	.ci/asterisk
	PYTHONPATH=tests $(BIN)/python examples/demo_call.py

# Each file runs in one worker, so that its module-scoped fixtures are built once.
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(VENV)/.test $(VENV)/.recipe $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

models: $(VENV)/.test $(VENV)/.recipe
	$(BIN)/python -m verifier_recipes $(CORPUS) $(SPEECH) build/recipe models/verifier_models
	$(BIN)/python -m verifier_recipes.es $(CORPUS) $(SPEECH) build/recipe models/verifier_models

benchmark: $(VENV)/.test
	$(BIN)/python benchmarks/all.py $(CORPUS)/trials/test
	$(BIN)/python benchmarks/field.py $(CORPUS)/field/test
	.ci/asterisk
	$(BIN)/python benchmarks/asterisk_calls.py $(CORPUS)/field/test

gateway-image: | $(BIN)/python
	.ci/sysroots armhf
	$(BIN)/python deploy/image/build.py build/sysroots/armhf build/verifier-armv7.squashfs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

SOURCES := pyproject.toml hatch_build.py $(wildcard firmware_bridge/c/*.[ch])

$(VENV)/.base: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# Without the pin, pip installs the latest torch, with gigabytes of CUDA libraries.
$(VENV)/.recipe: PINS := torch==2.13.0

$(VENV)/.%: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]' $(PINS)
	touch $@
