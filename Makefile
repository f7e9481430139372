PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export DVC_NO_ANALYTICS := 1
# Succeeds if the interpreter $(1) has the version in .python-version.
has_version = $(1) --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)."

.PHONY: demo test test-long lint benchmark install

demo: install
	if test -d demo; then updatenet link demo; else updatenet init demo; fi
	cd demo && dvc repro && updatenet report --table

# Idle OpenMP threads would otherwise spin on the other test process's core.
test: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-long: install
	$(BIN)/pytest -m long

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m benchmarks $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	@$(call has_version,$(BIN)/python) || $(call has_version,$(PYTHON)) || { \
	  echo "error: Python $(PYTHON_VERSION) is required: run 'uv python install $(PYTHON_VERSION)' or get it from python.org, then put python$(PYTHON_VERSION) on PATH or set PYTHON" >&2; exit 2; }
	@$(call has_version,$(BIN)/python) || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --prefer-binary --constraint constraints.txt --editable ".[dev]"
	touch $@
