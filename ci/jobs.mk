# Everything that a commit has to pass, as jobs that `.ci/run` has make run side by side.
include Makefile

# These lanes need no framework. They run from a small environment while the large one is installed.
EARLY_LANES := sanitizers packaging newest_python numpy portable
LATE_LANES := framework-jax simulated_cuda framework-torch framework-tensorflow framework-paddle framework-mlx dask
TOOLS := build/tools/bin
export INTEROP_DIST := $(CURDIR)/build/dist
# Each environment uses few of the modules that it installs, so they are compiled on first import, once.
export PIP_COMPILE := 0

.PHONY: all dist public-routes $(EARLY_LANES) $(LATE_LANES)

# The longest come first, so that every core stays busy to the end.
all: .venv/.docs $(EARLY_LANES) test public-routes $(LATE_LANES) soak lint docs demo

# In one process, since the cores are busy and workers would repeat each other's imports.
test: ARGS = -n 0
soak: ARGS = --hops 40000 --round-trips 100000

# The conformance suite again, with no private entry point. Its report must match the docs' table.
support: export INTEROP_PUBLIC_ROUTES = 1
public-routes: support
	git diff --exit-code docs/support.md

dist:
	rm -rf $(INTEROP_DIST)
	$(PYTHON) -m venv build/tools
	$(TOOLS)/pip install -q -c ci/constraints.txt nox build Cython numpy setuptools
	$(TOOLS)/python -m build -q --no-isolation -o $(INTEROP_DIST)

# Two builds must not share the checkout, and nothing may be installed under a running test.
$(BUILT): | dist .venv/.docs

$(EARLY_LANES): dist
	$(TOOLS)/nox -f ci/noxfile.py -s $@

$(LATE_LANES): $(BUILT)
	$(BIN)/nox -f ci/noxfile.py -s '$(patsubst framework-%,framework(%),$@)'
