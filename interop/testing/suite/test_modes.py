"""Conversions under each of a framework's modes, in a process that can have more devices, and can crash."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import interop
from interop.testing.kit import Kit, Mode
from interop.testing.kits import kit_for
from interop.testing.samples import aligned, assert_same, varied
from interop.testing.suite.expectations import among
from interop.testing.suite.isolation import forking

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


def _works(run: Mode, make: Callable[[], Any]) -> bool:
    try:
        run(make)
    except Exception:
        return False
    return True


def check_under(name: str, mode: str) -> None:
    warnings.simplefilter("ignore")
    kit = kit_for(name)
    kit._add_devices()
    run, conversions = kit.modes()[mode], _conversions(name)
    # The backend is first loaded under the mode.
    assert_same(run(conversions["to"]), 2 * VALUES, f"the first call under {mode}")
    if kit.has_sparse and _works(run, lambda: kit.make_sparse(VALUES, "coo")):
        conversions["sparse"] = lambda: interop.to(VALUES, name, layout="coo")
    for function, convert in conversions.items():
        assert_same(run(convert), 2 * VALUES, f"{function} under {mode}")
    print("done", flush=True)
    os._exit(0)  # a framework takes a second to shut down, which test_lifetime.py checks


@among(lambda kit: bool(kit.modes()))
def test_conversions_under_each_mode(kit: Kit) -> None:
    with forking(kit.name) as run:
        for mode in kit.modes():
            code = f"from {__name__} import check_under; check_under({kit.name!r}, {mode!r})"
            assert run(code).endswith("done\n"), mode
