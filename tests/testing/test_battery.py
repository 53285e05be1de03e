"""The battery of operations catches the faults that it is there for."""

import sys

import numpy as np
import pytest

from interop import to
from interop.testing import Kit
from interop.testing.kits import kit_for
from interop.testing.samples import ORDERED, SHAPE, aligned, reference, varied
from interop.testing.suite.battery import judge, judge_sparse

VALUES = varied("float32", (3, 4, 6))
ENTRIES = varied("float32", (5,))
MATRIX = reference(ORDERED, ENTRIES, SHAPE)


@pytest.mark.needs("paddle")
def test_it_catches_a_view_that_paddle_indexes_wrongly():
    view = aligned(VALUES).transpose(2, 0, 1)
    with pytest.raises(AssertionError, match="a list index"):
        judge(kit_for("paddle"), to(view, "paddle", copy=False), view, "a shared view", writable=False)


@pytest.mark.among(lambda kit: kit.name in ("tensorflow", "paddle", "jax"))
def test_it_catches_booleans_of_255(kit, request):
    if kit.name == "jax" and sys.modules["jax"].__version_info__ >= (0, 12, 2):
        request.applymarker(pytest.mark.xfail(reason="this JAX reads any nonzero byte as true", strict=True))
    truths = varied("bool", (3, 4, 6))
    mask = aligned(truths * np.uint8(255)).view(bool)
    with pytest.raises(AssertionError, match="gave"):
        judge(kit, to(mask, kit.name, copy=False), truths, "an unchecked mask", writable=False)


@pytest.mark.among(lambda kit: kit.name in ("numpy", "paddle") and kit.has_sparse)
def test_it_catches_the_wrong_width_of_index(kit):
    wrong = {"numpy": "int64", "paddle": "int32"}[kit.name]
    x = dict(kit.sparse_forms(ORDERED.astype(wrong), ENTRIES, SHAPE))["csr"]
    with pytest.raises(AssertionError, match="own tensor"):
        judge_sparse(kit, x, MATRIX, f"{wrong} indices")


def test_a_kit_adds_its_own_operations():
    class Picky(Kit):
        def operations(self):
            return super().operations() | {"its layout": lambda x: x.flags.c_contiguous}

    kit, view = Picky("numpy"), np.asfortranarray(VALUES)
    judge(kit, VALUES.copy(), VALUES, "a copy")
    with pytest.raises(AssertionError, match="its layout on a view"):
        judge(kit, view, VALUES, "a view")
