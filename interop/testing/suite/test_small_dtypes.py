"""The 4-bit dtypes, and Python's own numbers, for every pair."""

from typing import Any

import numpy as np
import pytest

import interop
from interop.backend import FOUR_BIT_DTYPES
from interop.testing.kit import Kit
from interop.testing.samples import DTYPES, Array, assert_same
from interop.testing.suite.expectations import among, dense, result_device


def four_bit_dtypes(*kits: Kit) -> list[str]:
    """NumPy, which judges the values, has them only where it has bfloat16."""
    return [
        name for name in sorted(FOUR_BIT_DTYPES) if "bfloat16" in DTYPES and all(k.holds(name) for k in kits)
    ]


def every_value(dtype: str) -> Array:
    return (np.random.default_rng(0).permutation(48) % 16).astype(np.uint8).reshape(2, 4, 6).view(dtype)


@among(lambda source, target: dense(source, target) and bool(four_bit_dtypes(source)))
def test_four_bits_convert_or_are_widened(source: Kit, target: Kit, device: str) -> None:
    for dtype in four_bit_dtypes(source):
        values = every_value(dtype)
        x, wider = source.make(values, device), "float32" if "float" in dtype else "int8"
        assert (interop.spec(x).dtype, interop.spec(x).shape) == (dtype, values.shape)
        assert_same(target.read(interop.to(x, target.name, dtype=wider)), values.astype(wider), dtype)
        if not target.holds(dtype):
            with pytest.raises(TypeError, match=f"dtype='{wider}'"):
                interop.to(x, target.name)
            continue
        for copy in (None, True):
            result = interop.to(x, target.name, copy=copy)
            assert_same(target.read(result), values, dtype)
            assert target.device(result) == result_device(target, device)
        assert_same(target.read(interop.stack([x, x], to=target.name)), np.stack([values] * 2), dtype)
        assert_same(source.read(interop.unstack(x)[1]), values[1], dtype)
        assert_same(target.read(interop.loads(interop.dumps(x), to=target.name)), values, dtype)


@among(lambda source, target: dense(source, target) and bool(four_bit_dtypes(target)))
def test_a_cast_to_four_bits(source: Kit, target: Kit, device: str) -> None:
    values = np.array([[0, 0.5, 1.25, 2.75], [3, 4.9, 6, 1]], np.float32)
    for dtype in four_bit_dtypes(target):
        assert_same(
            target.read(interop.to(source.make(values, device), target.name, dtype=dtype)),
            values.astype(dtype),
        )
        with pytest.raises(OverflowError, match="nan"):
            interop.to(source.make(values * np.nan, device), target.name, dtype=dtype)


@among(lambda kit: dense(kit) and bool(four_bit_dtypes(kit)))
def test_a_result_in_four_bits_does_not_follow_its_source_unless_it_says_so(kit: Kit) -> None:
    for dtype in four_bit_dtypes(kit):
        values = every_value(dtype)[:, ::-1]
        shares, result, before = (
            interop.explain(values, kit.name).shares,
            interop.to(values, kit.name),
            values.copy(),
        )
        values[...] = 0
        assert_same(kit.read(result), values if shares else before, dtype)


@among(dense)
def test_numbers_become_tensors(kit: Kit, device: str) -> None:
    sequences: list[Any] = [(1, 2), [], (), [[], []], ([1], (2,)), (True,)]
    for given in sequences:
        result = interop.to(given, kit.name, dtype="int32", device=device)
        assert_same(kit.read(result), np.array(given, np.int32), repr(given))
    tree = {"a": 1, "b": [np.float32(2), "text"], "c": [[3], [4]], "d": (True, None), "e": []}
    assert interop.to(tree, kit.name) == tree
    made = interop.to(tree, kit.name, device=device, numbers=True)
    found = made["a"], made["b"][0], made["c"], made["d"][0], made["e"]
    assert [kit.read(x).tolist() for x in found] == [1, 2, [[3], [4]], True, []]
    assert {kit.device(x) for x in found} == {device}
    assert (made["b"][1], made["d"][1]) == ("text", None)
