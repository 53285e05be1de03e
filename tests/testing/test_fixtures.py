"""The plug-in for other libraries, as their own pytest runs meet it."""

import re
import subprocess
import sys

import numpy as np
import pytest

import interop
from interop.testing.fixtures import Framework, _awkward_inputs
from interop.testing.samples import DTYPES

TESTS = """
import sys
import pytest
import interop

@pytest.fixture(scope="module")
def ones(framework):
    return framework.tensor([1.0, 1.0])

def test_each(framework, ones):
    assert interop.backend_of(ones) == framework.name

def test_awkward(awkward, ones):
    assert interop.spec(awkward.tensor()).shape == awkward.values.shape
"""
# A project may have options of these names itself.
CONFTEST = """
pytest_plugins = ["interop.testing.fixtures"]

def pytest_addoption(parser):
    parser.addoption("--backend")
    parser.addoption("--device")
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(*options, tests=TESTS, installed=None):
        hidden = set(interop.available()) - set(installed) if installed else ()
        hiding = f"import sys; sys.modules.update(dict.fromkeys({sorted(hidden)}))"
        (tmp_path / "conftest.py").write_text(hiding + CONFTEST)
        (tmp_path / "test_it.py").write_text(tests)
        command = [sys.executable, "-m", "pytest", "-v", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, re.findall(r"::(\S+) PASSED", done.stdout), done.stdout + done.stderr

    return run


@pytest.mark.needs("jax")
def test_every_installed_backend_and_device_by_default(run, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    status, passed, _ = run("-k", "test_each", installed=["numpy", "jax"])
    assert (status, passed) == (0, [f"test_each[{case}]" for case in ("numpy-cpu", "jax-cpu", "jax-cpu:1")])
    assert run("-k", "each", "--interop-device=cpu:1", installed=["numpy", "jax"])[1] == [
        "test_each[jax-cpu:1]"
    ]
    status, _, output = run("--interop-backend=numpy,jax", "--interop-device=cpu:1")
    assert (status, "numpy was asked for, and cannot use ['cpu:1']" in output) == (4, True)


def test_only_what_is_asked_for_runs(run):
    status, passed, _ = run("--interop-backend=np", "--interop-backend=numpy", "--interop-device", "CPU")
    assert (status, passed.count("test_each[numpy-cpu]")) == (0, 1)
    assert all("[numpy-cpu" in name for name in passed)
    kinds = {"read-only", "reversed", "broadcast", "empty", "scalar", *{"bfloat16"} & set(DTYPES)}
    assert {f"test_awkward[numpy-cpu-{kind}]" for kind in kinds} <= set(passed)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--interop-backend=numpy,torch", "pip install"),
        ("--interop-backend=nunpy", "Did you mean 'numpy'"),
        ("--interop-device=cuda", "'cuda' is missing"),
    ],
)
def test_what_is_asked_for_and_missing_fails_the_run(run, option, message):
    status, passed, output = run(option, tests="def test_other(): assert 1 + 1 == 2", installed=["numpy"])
    assert (status, passed) == (4, [])
    assert message in output


def test_no_framework_is_imported_for_tests_that_do_not_ask(run):
    tests = "import sys\ndef test_light(): assert not {'torch', 'jax', 'tensorflow'} & set(sys.modules)"
    assert run(tests=tests)[:2] == (0, ["test_light"])


def test_tensors_are_new_and_on_the_device(kit, device):
    framework, values = Framework(kit.name, device), np.array([[0.5, 0], [0, 2]])
    for given in (values, values.tolist(), tuple(map(tuple, values.tolist()))):
        found = interop.spec(x := framework.tensor(given))
        assert (found.backend, found.device) == (kit.name, device)
        assert found.dtype == ("float64" if kit.holds("float64") else "float32")
        assert not np.shares_memory(interop.to(x, "numpy", layout="dense"), values)
        assert interop.to(x, "numpy", layout="dense").tolist() == values.tolist()
    assert interop.spec(framework.tensor(values, "int32")).dtype == "int32"
    if kit.has_sparse:
        assert interop.spec(framework.tensor(values, layout="coo")).layout == "coo"


@pytest.mark.needs("jax")
@pytest.mark.parametrize("large", [2**40, 1e300])
def test_values_that_do_not_fit_are_refused(large):
    with pytest.raises(ValueError, match="do not fit"):
        Framework("jax", "cpu").tensor([large])


def test_awkward_inputs_show_their_values(kit, device):
    for awkward in _awkward_inputs(Framework(kit.name, device)):
        x = awkward.tensor()
        assert x is not awkward.tensor()
        assert interop.backend_of(x) == kit.name
        assert awkward.name not in ("float16", "bfloat16") or interop.spec(x).dtype == awkward.name
        shown = interop.to(x, "numpy", dtype="float32", layout="dense")
        assert (shown.shape, shown.tolist()) == (awkward.values.shape, awkward.values.tolist())


RAGGED_TEST = """
import interop

def test_rows(ragged_input, framework):
    x = ragged_input.tensor()
    assert (interop.backend_of(x), interop.spec(x).layout) == (framework.name, "ragged")
    interop.testing.assert_close(interop.unstack(x), ragged_input.rows)
"""


@pytest.mark.needs("torch", "sparse")
def test_ragged_inputs_and_a_backend_with_no_dense_tensors(run):
    tests = RAGGED_TEST + "\ndef test_name(framework): assert framework.name"
    code, passed, output = run(tests=tests, installed=["numpy", "torch", "sparse"])
    assert code == 0, output
    assert {"test_rows[numpy-cpu-Ragged_tokens]", "test_rows[torch-cpu-holes_boxes]"} < set(passed)
    assert not any("sparse" in name for name in passed)
    assert run("--interop-backend=sparse", tests=tests)[1] == ["test_name[sparse-cpu]"]
