# Each target sets up what it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
SMALL := .venv
FULL := .venv-full

.PHONY: demo test test-all lint benchmarks clean

demo: $(SMALL)/installed
	$(SMALL)/bin/python examples/demo.py

test: $(SMALL)/installed
	$(SMALL)/bin/pytest -m "not full"

test-all: $(FULL)/installed .tools/installed
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(FULL)/bin/pytest

lint: $(FULL)/installed
	$(FULL)/bin/ruff check
	$(FULL)/bin/ruff format --check
	$(FULL)/bin/mypy
	$(FULL)/bin/lint-imports

benchmarks: $(FULL)/installed
	$(FULL)/bin/pip install --quiet --editable ".[benchmarks]"
	$(FULL)/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf $(SMALL) $(FULL) .tools

$(SMALL)/installed: EXTRAS := test
$(FULL)/installed: EXTRAS := test-all,lint
$(SMALL)/installed $(FULL)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

.tools/installed: .ci/install-servers
	bash .ci/install-servers
	touch $@
