PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := -m pytest --numprocesses=logical --maxprocesses=4

# Many tests start a Python, which without bytecode would compile the package again each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-replay lint declarations release-check

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python $(PYTEST)

# The tests that depend on Python's version, which need no torch: make test-replay PYTHON=python3.15
test-replay: OWN = $(VENV)-$(shell $(PYTHON) -c "import sys; print(sys.implementation.cache_tag)")
test-replay:
	$(MAKE) VENV=$(OWN) $(OWN)/.test-replay
	$(OWN)/bin/python $(PYTEST) tests/jit tests/interop/numpy

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

declarations: $(VENV)/.lint
	$(BIN)/python tools/declarations.py
	$(BIN)/python docs/coverage.py

release-check:
	PYTHON=$(PYTHON) .ci/release-check

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
