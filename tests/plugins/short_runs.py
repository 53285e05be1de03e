"""The options that keep this project's own runs short."""

import os

import pytest

from interop.testing import Kit

_WHILE_JAX_STARTS = pytest.MonkeyPatch()


def pytest_addoption(parser):
    parser.addoption(
        "--quick-compilers", action="store_true", help="have XLA optimise little, and Numba compile nothing"
    )
    parser.addoption("--involving", metavar="BACKEND", help="run only the tests that ask for this backend")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.getoption("--quick-compilers"):
        os.environ.update(JAX_DISABLE_MOST_OPTIMIZATIONS="1", NUMBA_DISABLE_JIT="1")
        # This halves JAX's time to compile. TensorFlow reads the variable later, and would abort on it.
        _WHILE_JAX_STARTS.setenv("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false", prepend=" ")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart():
    _WHILE_JAX_STARTS.undo()


def _involves(item, backend):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    needed = (name for mark in item.iter_markers("needs") for name in mark.args)
    named = [str(value) for value in parameters if isinstance(value, str | Kit)]
    return backend in (*needed, *named) or "kits" in item.fixturenames


def pytest_collection_modifyitems(config, items):
    if backend := config.getoption("--involving"):
        config.hook.pytest_deselected(items=[item for item in items if not _involves(item, backend)])
        items[:] = [item for item in items if _involves(item, backend)]
