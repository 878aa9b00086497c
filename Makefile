# Each target installs its own dependencies, given npm and the Python version that .python-version names.

PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
CHECK_PYTHON_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")'
VENV := .venv/.python-$(PYTHON_VERSION)
BIN := .venv/bin
NPM_OPTIONS := --no-package-lock --no-audit --no-fund
TSC := node_modules/.bin/tsc
INSTALL_SYSTEM_PACKAGES ?= .ci/install-system-packages

.PHONY: help setup build demo test lint console bench wheel runtime-packages test-packages
.PRECIOUS: .venv/.extra-%

help:
	@echo "make demo     speak a sentence and transcribe it back, with local speech and no key"
	@echo "make console  start the service and its console, with local speech"
	@echo "make setup    install the Python and npm packages for development"
	@echo "make build    bundle the plugins"
	@echo "make test     run the tests (TESTS=tests/cli for a subset)"
	@echo "make lint     check style, types and import layers"
	@echo "make bench    run the benchmarks"
	@echo "make wheel    build a wheel into dist/"

setup: .venv/.extra-dev build

build: $(VENV) node_modules/.installed
	$(BIN)/python build.py $(BUILD_OPTIONS)

demo: runtime-packages .venv/.extra-speech build
	$(BIN)/python -m isobooth.local_speech.demo

console: runtime-packages .venv/.extra-speech .venv/.extra-server build
	$(BIN)/python -m isobooth.service.console.demo

test: test-packages setup .venv/clients/.installed
	$(BIN)/python -m pytest $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for project in tsconfig*.json $(wildcard runner/isobooth/service/console/tsconfig.json); do \
		$(TSC) --project $$project || exit 1; \
	done

bench: runtime-packages .venv/.extra-bench build
	npm install --prefix benchmarks $(NPM_OPTIONS)
	$(BIN)/python -m benchmarks

wheel: $(VENV) node_modules/.installed
	$(BIN)/python -m pip wheel --no-deps --wheel-dir dist .

runtime-packages:
	@$(INSTALL_SYSTEM_PACKAGES) libseccomp2

test-packages:
	@$(INSTALL_SYSTEM_PACKAGES) libseccomp2 chromium postgresql runsc

# A .venv of another Python version, or one without pip, is replaced.
$(VENV):
	@$(BIN)/python $(CHECK_PYTHON_VERSION) 2>/dev/null && $(BIN)/python -c 'import pip' || { \
		$(PYTHON) $(CHECK_PYTHON_VERSION) 2>/dev/null || { \
			echo "$(PYTHON) is missing or is not Python $(PYTHON_VERSION), the version that .python-version names."; \
			echo "Install it with 'uv python install $(PYTHON_VERSION)' or 'pyenv install $(PYTHON_VERSION)',"; \
			echo "or pass its path: make $(MAKECMDGOALS) PYTHON=/path/to/python$(PYTHON_VERSION)"; \
			exit 1; \
		} >&2; \
		$(PYTHON) -m venv --clear .venv; \
	}
	@touch $@

.venv/.extra-%: pyproject.toml $(VENV) | node_modules/.installed
	$(BIN)/python -m pip install -qq --disable-pip-version-check --editable ".[$*]"
	@touch $@

.venv/clients/.installed: tests/service/client-requirements.txt $(VENV)
	$(BIN)/python -m venv --clear .venv/clients
	.venv/clients/bin/python -m pip install -qq --disable-pip-version-check --requirement $<
	@touch $@

node_modules/.installed: package.json
	@command -v npm >/dev/null || { echo "npm is missing: install Node.js 26 or later." >&2; exit 1; }
	npm install --ignore-scripts $(NPM_OPTIONS)
	@touch $@
