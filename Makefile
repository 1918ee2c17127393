PINNED_PYTHON := python$(shell cat .python-version)
# It is run, not only looked up, because pyenv has a shim for versions that it cannot start.
PYTHON ?= $(shell $(PINNED_PYTHON) -c '' 2>/dev/null && echo $(PINNED_PYTHON) || echo python3)
BIN := .venv/bin

.PHONY: demo test docs install

demo: install
	$(BIN)/python examples/demo.py $(if $(EDGES),"$(EDGES)")

# Two processes share the cores. Tests that need threads ask for them, and those must not spin.
test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

install: .venv/.installed

# An environment of another Python version is replaced.
.venv/.installed: pyproject.toml .python-version
	test -x $(BIN)/$(notdir $(PYTHON)) || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[docs,test]'
	touch $@
