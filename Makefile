PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv

.PHONY: demo test test-upstream test-faults lint docs install

demo: install
	$(BIN)/fpdiag run demo

# One test process runs on each core, so threads inside torch would only contend.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-upstream: install
	$(BIN)/pytest -m upstream

test-faults: install
	$(BIN)/pytest -m faults

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/zensical build --clean --strict

# Quick when nothing changed. It runs every time because a new source file needs linking into the environment.
install: .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[lite,gpl,dev]"

# uv finds the Python that .python-version names, and downloads it if the machine has none.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv
