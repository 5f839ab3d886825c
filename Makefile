PYTHON ?= python3
PORT ?= 8000
BIN = .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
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
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest
