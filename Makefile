PYTHON ?= python3
BIN := .venv/bin
# Without an NVIDIA driver, torch's CPU build saves several GB. A machine that cannot reach its index skips this.
CPU_INDEX ?= $(if $(shell command -v nvidia-smi),,$(if $(filter Linux,$(shell uname)),https://download.pytorch.org/whl/cpu))

.PHONY: demo lint test

demo: .venv/installed
	$(BIN)/sparsesplat demo

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(CPU_INDEX),-$(BIN)/pip install -q --no-deps --retries 0 --index-url $(CPU_INDEX) -c constraints.txt torch)
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
