PYTHON ?= python3
VIDEOS ?=
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup demo test test-slow lint compat gpu-check bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/avshards demo

test: $(READY)
	$(BIN)/pytest

test-slow: $(READY)
	$(BIN)/pytest -m 'slow and not gpu'

# mypy finds packages by path, so it reads the source through a link named after the package.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typecheck && ln -sfn ../.. .venv/typecheck/avshards
	cd .venv/typecheck && ../bin/mypy --config-file avshards/pyproject.toml \
		-p avshards.core -p avshards.manifests -p avshards.pipeline -p avshards.training -p avshards.cli

# Both ends of the version ranges. The script lists its variables, such as ENDS and PYTEST_ARGS.
compat:
	PYTHON=$(PYTHON) .ci/compat

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check

bench: $(READY)
	$(BIN)/python -m benchmarks $(if $(VIDEOS),"$(VIDEOS)")
