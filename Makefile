PYTHON ?= python3
BIN := .venv/bin

# Every data worker is a new Python process, which starts several times as fast from bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint clean

demo: .venv/.demo
	$(BIN)/python examples/digits/demo.py runs/demo

# One thread per process: the test processes already fill the cores.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv runs

$(BIN)/python:
	$(PYTHON) -m venv .venv

# .venv/.NAME records that the extra NAME is installed.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
