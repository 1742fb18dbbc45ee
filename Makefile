PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-slow test-suites test-primer test-versions test-page lint bench

demo: $(VENV)/.runnable
	$(VENV)/bin/python examples/demo.py

# The tests start hundreds of processes, which may be forbidden to cache their own bytecode.
test: $(VENV)/.installed
	$(VENV)/bin/python -m compileall -q autograd_core autograd_diagnosis pytest_autograd lsp_server
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow"

# The tests marked slow; then real Lightning, Hydra, transformers and PEFT, gloo ranks, and two
# stand-ins for a GPU, which need g++.
test-slow: $(VENV)/.slow
	$(VENV)/bin/python -m pytest -n 2 --dist loadfile -m slow
	$(VENV)/bin/python -m pytest -n 2 --dist loadfile tests/slow --ignore tests/slow/test_suites.py

# It downloads three libraries' source distributions, and runs samples of their own tests.
test-suites: $(VENV)/.slow
	$(VENV)/bin/python -m pytest -n 2 -rP tests/slow/test_suites.py

# Healthy models from pinned public packages must get no false alarm.
test-primer: $(VENV)/.primer
	$(VENV)/bin/python -m pytest tests/primer

# The oldest and the newest PyTorch and Python that are supported, from conda-forge.
test-versions:
	.ci/test-versions

# The page in Chromium, which `.ci/install-editor-tools` installs.
test-page: $(VENV)/.installed
	$(VENV)/bin/python -m pytest tests/page/browser

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

bench: $(VENV)/.installed
	$(VENV)/bin/python -m pip install -q -e '.[bench]'
	$(VENV)/bin/python -m pytest -q -s -p no:cacheprovider benchmarks

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# The demo needs no PyTorch, which is a large download.
$(VENV)/.runnable: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e '.[engine]'
	touch $@

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e '.[test,lint]'
	touch $@ $(VENV)/.runnable

$(VENV)/.slow: $(VENV)/.installed
	$(VENV)/bin/python -m pip install -q -e '.[test,slow]'
	touch $@

$(VENV)/.primer: $(VENV)/.installed
	$(VENV)/bin/python -m pip install -q -e '.[primer]'
	touch $@

-include vscode-extension/targets.mk
