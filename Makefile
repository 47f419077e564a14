PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark-env

demo: $(VENV)/.test
	$(BIN)/hmmjax fit seizures --family poisson --states 2
	$(BIN)/hmmjax test seizures --family poisson --states 2 --hypothesis 'rate[0] = 0'
	$(BIN)/hmmjax run configs/quickstart.toml

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# dynamax's dependencies do not build on Python 3.15, and its recursions need only JAX.
benchmark-env: $(VENV)/.benchmark
	$(BIN)/python -m pip install --quiet --no-deps dynamax

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each installed extra.
.PRECIOUS: $(VENV)/.%
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
