# Each target sets up what it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
SMALL := .venv
FULL := .venv-full
OLDEST := .venv-oldest
NEWEST := .venv-newest

.PHONY: demo test test-all test-oldest test-newest test-windows check-wheels lint reference benchmarks clean

demo: $(SMALL)/installed
	$(SMALL)/bin/python examples/demo.py

test: $(SMALL)/installed
	$(SMALL)/bin/pytest -m "not full"

test-all: $(FULL)/installed .tools/installed
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(FULL)/bin/pytest $(ARGS)

# On Python 3.11.2, with the oldest release of each dependency, torch's included. The
# deselected tests call what those lack, and the old torchvision makes Pillow warn.
test-oldest: $(OLDEST)/installed .tools/installed
	$(OLDEST)/bin/python -P .ci/pytest-oldest.py @.ci/oldest-tests.txt

test-newest: $(NEWEST)/installed
	$(NEWEST)/bin/pytest @.ci/newest-tests.txt

# With Windows' Python, under Wine.
test-windows: $(FULL)/installed .tools/installed .tools/windows/installed
	$(FULL)/bin/python -m tests.windows @.ci/windows-tests.txt

check-wheels: .tools/bin/uv
	.ci/check-wheels

lint: $(FULL)/installed
	$(FULL)/bin/ruff check
	$(FULL)/bin/ruff format --check
	$(FULL)/bin/mypy
	$(FULL)/bin/lint-imports

reference: $(SMALL)/installed
	$(SMALL)/bin/python docs/make_reference.py

benchmarks: $(FULL)/installed
	$(FULL)/bin/pip install --quiet --editable ".[benchmarks]"
	$(FULL)/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf $(SMALL) $(FULL) $(OLDEST) $(NEWEST) .tools

$(SMALL)/installed: EXTRAS := test
$(FULL)/installed: EXTRAS := test-all,lint
$(SMALL)/installed $(FULL)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

$(OLDEST)/installed: .ci/install-oldest pyproject.toml | .tools/bin/uv
	.ci/install-oldest
	touch $@

$(NEWEST)/installed: pyproject.toml | .tools/bin/uv
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge \
		python=$$(sed -n 's/.*Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml | tail -1) python-gil
	.tools/bin/uv pip install --quiet --python $(@D)/bin/python --editable ".[test]"
	touch $@

.tools/windows/installed: .ci/install-wine pyproject.toml | .tools/bin/uv
	.ci/install-wine
	touch $@

.tools/bin/uv:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
	mkdir -p $(@D)
	ln -sf ../uv/bin/uv $@

.tools/installed: .ci/install-servers
	bash .ci/install-servers
	touch $@
