PYTHON ?= python3
PORT ?= 8000
BIN = .venv/bin
export DENO_NO_UPDATE_CHECK = 1

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info[:2] in ((3, 11), (3, 12)) or sys.exit("ProxySeg needs Python 3.11 or 3.12. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

sample-data/scans: sample-data/phantom.py | install
	$(BIN)/python sample-data/phantom.py $@
	touch $@

demo: sample-data/scans
	$(BIN)/proxyseg serve sample-data/scans/imagesTr --port $(PORT)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/deno lint
	$(BIN)/deno fmt --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
