PYTHON ?= python3
BIN := .venv/bin
BUILT := .venv/.built
export TF_CPP_MIN_LOG_LEVEL ?= 2
# Every process, and every later run, reuses the small programs that JAX compiles for the tests.
export JAX_COMPILATION_CACHE_DIR ?= $(CURDIR)/build/jax-cache
export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS ?= 0
# Without bytecode, each of the tests' processes would compile the frameworks' source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs matrix bench soak support install clean

demo: $(BUILT)
	$(BIN)/python examples/tour.py

test: $(BUILT)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal --quick-compilers $(ARGS)

lint: $(BUILT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict interop backends
	$(BIN)/lint-imports --no-cache

docs: $(BUILT) .venv/.docs
	$(BIN)/sphinx-build -W --keep-going -n -q docs build/site

matrix: $(BUILT)
	$(BIN)/nox -f ci/noxfile.py $(ARGS)

bench: $(BUILT)
	env -u JAX_COMPILATION_CACHE_DIR $(BIN)/python -m benchmarks $(ARGS)

soak: $(BUILT)
	$(BIN)/python -m benchmarks.soak $(ARGS)

support: $(BUILT)
	mkdir -p build
	$(BIN)/interop check --json build/report.json
	$(BIN)/python ci/support_table.py build/report.json

install: $(BUILT)

clean:
	rm -rf .venv .nox build dist *.egg-info interop/*.so backends/*/*.so

.venv/.installed: ci/requirements.txt ci/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -r ci/requirements.txt
	touch $@

.venv/.docs: .venv/.installed docs/requirements.txt
	$(BIN)/python -m pip install -q -c ci/constraints.txt -r docs/requirements.txt
	touch $@

$(BUILT): .venv/.installed pyproject.toml setup.py interop/_core.pyx $(wildcard backends/*/shortcut.py interop/_native/*.* interop/_native/kernels/*)
	$(BIN)/python -m pip install -q --no-build-isolation --no-deps -e .
	touch $@
