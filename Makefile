PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo quick test lint bench docs

demo: .venv/demo-ready
	$(BIN)/evenhand audit HuggingFaceTB/SmolLM2-135M-Instruct \
		--attack none --budget 200 --max-tokens 40
	@echo "To run the next command, first put evenhand on your PATH: . $(BIN)/activate"

quick: .venv/dev-ready
	$(PYTEST) -m "not slow"

test: .venv/dev-ready
	$(PYTEST)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-ready
	$(BIN)/python benchmarks/run.py

docs: .venv/dev-ready
	$(BIN)/python scripts/command_reference.py > docs/commands.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[local]"
	touch $@

.venv/dev-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[local,ray,dev]"
	touch $@ .venv/demo-ready
