"""The conformance suite believes what a backend declares, so the built-in declarations are pinned here."""

import os

import numpy as np
import pytest

import interop
from interop._protocol.adapter import all_fast_paths
from interop._protocol.built_ins import BUILT_INS
from interop.backend import STANDARD_DTYPES, allocate
from interop.testing.samples import aligned


def over_bytes(values):
    data = bytes(values.nbytes + 64)
    return np.frombuffer(data, values.dtype, values.size, -np.frombuffer(data, np.uint8).ctypes.data % 64)


X = aligned(np.ones((4, 16), np.float32))
FROZEN = np.broadcast_to(X, X.shape)
VIEWS = {
    "plain": X,
    "transposed": X.T,
    "stepped": X[:, ::2],
    "offset": X[0, 1:],
    "reversed": X[::-1],
    "frozen": FROZEN,
    "over bytes": over_bytes(X),
}
SHARED = {
    "torch": {"plain", "transposed", "stepped", "offset"},
    "paddle": {"plain", "offset"},
    "tensorflow": {"over bytes"},
    "jax": {"over bytes"},
}


@pytest.mark.among(lambda kit: kit.name in SHARED)
def test_what_is_shared(kit):
    assert {name for name, view in VIEWS.items() if interop.explain(view, kit.name).shares} == SHARED[
        kit.name
    ]
    assert kit.capabilities.dtypes >= STANDARD_DTYPES | {"bfloat16", "float8_e4m3fn", "float8_e5m2"}


FAST_PATHS = {
    "torch": {
        *("tracer state", "C exchange API", "writable unbind", "storage swap", "graph state"),
        *("transform state", "graph retention", "storage users"),
    },
    "tensorflow": {
        "tensor accessors",
        "capsule import",
        "tape state",
        "tape test",
        "unchecked sparse tensors",
    },
    "paddle": {"C exchange API", "thread state", "sparse constructors"},
    "jax": {"capsule export", "direct import", "direct commit", "symbolic cotangents", "direct callbacks"},
}


@pytest.mark.among(lambda kit: kit.name in FAST_PATHS)
def test_every_fast_path_is_in_use_unless_turned_off(kit):
    is_on = os.environ.get("INTEROP_PUBLIC_ROUTES") != "1"
    assert all_fast_paths(kit.backend) == dict.fromkeys(FAST_PATHS[kit.name], is_on)


@pytest.mark.among(lambda kit: kit.name in BUILT_INS)
def test_the_table_of_built_ins_agrees_with_each_adapter(kit):
    row = BUILT_INS[kit.name]
    assert row.aliases == kit.backend.aliases
    assert kit.backend.types
    assert {cls.__module__.partition(".")[0] for cls in kit.backend.types} <= {
        name.partition(".")[0] for name in row.modules
    }


@pytest.mark.among(lambda kit: kit.name in SHARED)
def test_more_than_2_to_the_31_elements_are_shared(kit):
    x = allocate((2**31 + 64,), "uint8", zeroed=True).to_numpy()
    x[-1] = 5
    back = interop.to(interop.to(x, kit.name, copy=False), "numpy", copy=False)
    assert (back.shape, back.ctypes.data, back[-1]) == (x.shape, x.ctypes.data, 5)
