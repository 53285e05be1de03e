import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import interop

# Child processes see only NumPy, whatever is installed, which keeps these quick.
HIDE = "import sys; sys.modules.update(dict.fromkeys('torch tensorflow paddle jax sparse mlx cupy'.split()))"


@pytest.fixture(autouse=True)
def without_other_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-P", "-m", "interop", *map(str, arguments)], capture_output=True, text=True
    )


def test_usage():
    assert command("--version").stdout == f"interop {interop.__version__}\n"
    assert command().returncode == 2


def test_doctor_survives_broken_frameworks(plugins):
    folder = plugins(grid="grid:GridBackend", raising="raising:X", aborting="aborting:X")
    (folder / "sitecustomize.py").write_text(HIDE)
    (folder / "raising.py").write_text("print('noise'); raise RuntimeError('no driver')")
    (folder / "aborting.py").write_text("import os; os._exit(134)")
    report = json.loads(command("doctor", "--json").stdout)
    statuses = {
        name: report["backends"][name]["status"] for name in ("numpy", "grid", "raising", "aborting", "jax")
    }
    assert list(statuses.values()) == ["ok", "ok", "failed", "failed", "not installed"]
    assert report["conversions"]["dense"]["numpy"] == {"numpy": "shares", "grid": "shares"}
    done = command("doctor")
    assert done.returncode == 0
    assert "no driver" in done.stdout
    assert "| grid      | shares | shares |" in done.stdout


def test_doctor_says_why_a_pair_copies(plugins):
    folder = plugins(constant="constant:Constant")
    (folder / "sitecustomize.py").write_text(HIDE)
    (folder / "constant.py").write_text(
        "import grid, interop.backend\n"
        "class Constant(grid.GridBackend):\n"
        "    name, capabilities = 'constant', interop.backend.Capabilities(memory='immutable')\n"
    )
    assert "From numpy to constant, it copies, as the memory can still be written" in command("doctor").stdout


@pytest.mark.skipif(
    not np.from_dlpack(np.ones(1)).flags.writeable, reason="the example needs a from_dlpack that can write"
)
def test_check_passes_the_example_plugin(plugins):
    report = plugins(grid="grid:GridBackend") / "report.json"
    done = command("check", "--backend", "grid", "--json", report)
    assert done.returncode == 0, done.stdout
    assert "| grid      | dense" in done.stdout
    assert "grid lacks these, so no result is checked by them: ['a list index" in done.stdout
    results = json.loads(report.read_text())["results"]
    assert "shards" not in {row["topic"] for row in results}
    assert sum(row["passed"] for row in results if (row["source"], row["target"]) == ("numpy", "grid")) > 8


def check_broken(plugins, name, adapter, test):
    folder = plugins(**{name: f"broken_backends:{adapter}"})
    shutil.copy(Path(__file__).with_name("broken_backends.py"), folder)
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['ml_dtypes'] = None  # slow to import")
    return command("check", "--backend", name, "-k", test)


def test_sharded_tensors_that_no_kit_makes_fail_the_check(plugins):
    done = check_broken(plugins, "sharding", "UncheckedShards", "test_shards")
    assert (done.returncode, "its Kit must define make_sharded" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("name", "adapter", "test", "symptom"),
    [
        ("strides", "WrongStrides", "test_every_layout", "wrong values"),
        ("copying", "HiddenCopy", "test_every_dtype_keeps_its_bits", "sharing should be True"),
        ("leaking", "Leak", "test_the_deleter_runs_once", "(1, 0) == (1, 1)"),
        ("dangling", "EarlyRelease", "test_the_deleter_runs_once", "released while in use"),
        ("hasty", "CopyingShortcut", "test_shortcuts", "dtype=None, copy=None"),
    ],
)
def test_the_suite_catches_broken_adapters(plugins, name, adapter, test, symptom):
    done = check_broken(plugins, name, adapter, test)
    assert done.returncode == 1
    assert symptom in done.stdout
    assert "FAILED" in done.stdout.splitlines()[-1] + done.stdout.splitlines()[-2]


@pytest.mark.parametrize(
    "missing", [("--backend", "nonesuch"), ("--backend", "numpy", "--device", "cuda:63")]
)
def test_what_was_asked_for_and_is_missing_fails_the_check(missing):
    done = command("check", *missing)
    assert done.returncode == 2
    assert missing[-1] in done.stderr
