# Each target installs its dependencies in $(VENV), and reinstalls them whenever pyproject.toml changes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint docs bench check-install check-bounds

demo: $(VENV)/.core
	$(BIN)/leastwise fit 'price ~ area + bedrooms + age + district' examples/houses.csv

test: lint docs
	$(BIN)/pytest --numprocesses 2

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.test
	$(BIN)/mkdocs build --strict

# These two variables would restrict the peers' BLAS to older, slower kernels.
bench: $(VENV)/.peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

check-install: $(VENV)/.test
	$(BIN)/python scripts/check_install.py $(ARGS)

check-bounds: $(VENV)/.pip
	$(BIN)/python scripts/check_bounds.py $(ARGS)

# Dependency groups need pip 25.1.
$(VENV)/.pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "leastwise needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	touch $@

$(VENV)/.core: pyproject.toml $(VENV)/.pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test: pyproject.toml $(VENV)/.pip
	$(INSTALL) --editable '.[dask,sklearn]' --group test
	touch $@

$(VENV)/.peers: $(VENV)/.core
	$(INSTALL) --editable . --group peers
	touch $@
