"""Converts into a framework under each of its modes. Run in a process of its own."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import interop
from interop.testing.kit import Kit, Mode
from interop.testing.kits import kit_for
from interop.testing.samples import aligned, assert_same, varied
from interop.testing.suite.isolation import run_isolated

VALUES = varied("float32", (4, 6)) - 1


def _conversions(name: str) -> dict[str, Callable[[], Any]]:
    x, rows, stored = aligned(VALUES), list(VALUES), interop.dumps(VALUES)
    transposed, wide = aligned(VALUES.T).T, VALUES.astype(np.float64)
    return {
        "to": lambda: interop.to(x, name),
        "a second import": lambda: [interop.to(x, name), interop.to(x, name)][1],
        "a view": lambda: interop.to(transposed, name),
        "a cast": lambda: interop.to(wide, name, dtype="float32"),
        "a container": lambda: interop.to({"x": x}, name)["x"],
        "stack": lambda: interop.stack(rows, to=name),
        "batches": lambda: next(interop.batches(x, 4, to=name, workers=1)),
        "loads": lambda: interop.loads(stored, to=name),
    }


def _check(kit: Kit, mode: str) -> None:
    run = kit.modes()[mode]
    # The backend is first loaded under the mode.
    assert_same(run(_conversions(kit.name)["to"]), 2 * VALUES, f"the first call under {mode}")
    conversions = _conversions(kit.name)
    if kit.has_sparse and _works(run, lambda: kit.make_sparse(VALUES, "coo")):
        conversions["sparse"] = lambda: interop.to(VALUES, kit.name, layout="coo")
    for name, convert in conversions.items():
        assert_same(run(convert), 2 * VALUES, f"{name} under {mode}")


def _works(run: Mode, make: Callable[[], Any]) -> bool:
    try:
        run(make)
    except Exception:
        return False
    return True


def _check_in_fork(kit: Kit, mode: str) -> None:
    """The framework is imported but not started, so on Linux this is safe, and quicker than a new process."""
    assert sys.platform == "linux"
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0, f"a conversion under {mode} failed"
        return
    try:
        _check(kit, mode)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    """Checks the mode that is named after the backend, or else each mode in a process of its own."""
    warnings.simplefilter("ignore")
    kit = kit_for(sys.argv[1])
    kit._add_devices()
    for mode in sys.argv[2:] or kit.modes():
        if sys.argv[2:]:
            _check(kit, mode)
        elif sys.platform == "linux":
            _check_in_fork(kit, mode)
        else:
            run_isolated("from interop.testing.suite.modes import main; main()", kit.name, mode)
    print("done")
