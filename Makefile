PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo demo-live pictures chaos bytecode test test-slow test-long lint format pins bench survey eval-gate eval-local

install: .venv/.run

# Each stamp records that .venv holds those dependencies, at the pinned versions.
.venv/.run: EXTRAS = coder,reviewer
.venv/.dev: EXTRAS = dev
.venv/.run .venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.[$(EXTRAS)]'
	@touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

# With OPEN=1, a demo leaves its console open.
demo: .venv/.run
	$(BIN)/cloud-agents demo $(if $(OPEN),--open)

demo-live: .venv/.dev
	$(BIN)/cloud-agents demo --live $(if $(OPEN),--open)

pictures: .venv/.dev
	PYTHONPATH=cloud-agents/tests $(BIN)/python cloud-agents/tests/pictures.py

# As an install does. With PYTHONDONTWRITEBYTECODE, each process that a test starts would compile anew.
bytecode: .venv/.dev
	@$(BIN)/python -m compileall -q cloud-agents/src

test: bytecode
	$(BIN)/pytest -q -n auto

test-slow: bytecode
	$(BIN)/pytest -q -n auto -m 'slow and not long' --timeout 1200

test-long: bytecode
	$(BIN)/pytest -q -n auto -m long --timeout 1200

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python cloud-agents/tests/settings_page.py

pins: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header \
		--all-extras pyproject.toml --output-file constraints.txt

bench: .venv/.dev
	PYTHONPATH=cloud-agents/tests $(BIN)/python cloud-agents/benchmarks/run.py

chaos: .venv/.dev
	PYTHONPATH=cloud-agents/tests $(BIN)/python cloud-agents/benchmarks/chaos.py

survey: .venv/.run
	$(BIN)/python cloud-agents/benchmarks/survey/run.py

eval-gate: .venv/.run
	$(BIN)/python cloud-agents/benchmarks/gate.py

eval-local: .venv/.dev
	$(BIN)/python cloud-agents/benchmarks/local_model/run.py

-include cloud-agents/deploy/deploy.mk
