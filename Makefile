PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed module takes minutes, so Python compiles and keeps those that are imported.
INSTALL := $(BIN)/python -m pip install -q --no-compile -e
unexport PYTHONDONTWRITEBYTECODE

# The single passes, the public interface, and random programs in every form.
QUICK := tests/ir tests/passes tests/ad tests/frontend tests/tree tests/fuzz tests/api/test_api.py \
	tests/api/test_forward.py tests/backend/test_generated_code.py tests/loops/test_kernels.py
VERSIONS ?= 3.11,3.12,3.13,3.14,oldest

.PHONY: demo check test test-sweeps test-interop test-packages test-all lint bench

demo: .venv/.has-core
	$(BIN)/python examples/nile.py

test: .venv/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal -q

test-sweeps: .venv/.has-test
	PULLBACK_TEST_ALL_SAMPLES=1 $(BIN)/python -m pytest -n auto --dist worksteal -q tests/corpus tests/primitives

check: lint .venv/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal -q $(QUICK)

test-interop: .venv/.has-interop
	$(BIN)/python -m pytest -q tests/interop

test-packages: .venv/.has-test
	$(BIN)/python -m pip install -q --no-compile -r tests/packages/requirements.txt
	$(BIN)/python -m pytest -n auto -q tests/packages

test-all: .venv/.has-tox
	$(BIN)/tox run --skip-missing-interpreters true -e $(VERSIONS) $(if $(ARGS),-- $(ARGS))

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/.has-peers
	$(BIN)/python benchmarks/run.py --warmup 5

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-core: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
