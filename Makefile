# Each target installs what it needs into a virtual environment of its own.
PYTHON ?= python3
PORT ?= 8000
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo monitor test lint docs bench
.PRECIOUS: .venv-%/ready

EXTRAS_demo = cli,plot
EXTRAS_monitor = serve
EXTRAS_test = test
EXTRAS_lint = lint,cli
EXTRAS_bench = bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

monitor: .venv-monitor/ready
	rm -rf build/monitor
	.venv-monitor/bin/python examples/monitor/simulate.py build/monitor/fraud.db
	.venv-monitor/bin/streameval monitor serve build/monitor/fraud.db --port $(PORT) --title "Simulated card payments"

test: .venv-test/ready
	.venv-test/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadgroup $(PYTEST_ARGS)

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

docs: .venv-lint/ready
	.venv-lint/bin/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

bench: .venv-bench/ready .venv-nannyml/ready
	.venv-bench/bin/python -m bench $(GROUPS)

# NannyML is a peer in the benchmarks. It imports statsmodels, but does not list it.
.venv-nannyml/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet nannyml==0.13.1 statsmodels
	@touch $@

.venv-%/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: pass PYTHON=python3.11.")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$(EXTRAS_$*)]"
	@touch $@
