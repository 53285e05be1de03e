"""Values, dtypes and sharing, for every pair, dtype and memory layout."""

import warnings
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop.testing.kit import Kit
from interop.testing.kits import kit_for
from interop.testing.samples import Array, aligned, assert_same, counting, random_bits
from interop.testing.suite.expectations import (
    among,
    common_dtypes,
    dense,
    dense_pair,
    result_device,
    should_share,
)
from interop.testing.suite.steps import each_view

# One dtype of each width, and those that take a route of their own somewhere.
LAYOUT_DTYPES = ("bool", "uint16", "bfloat16", "float8_e5m2", "float32", "int64", "complex64", "complex128")


def check(x: Any, expected: Array, source: Kit, target: Kit, device: str, name: str) -> None:
    for copy in (None, False, True):
        note = f"interop.to(<{source} {name} {expected.dtype}{expected.shape}>, {target.name!r}, copy={copy})"
        shares = expected.size > 0 and should_share(x, expected, source, target, copy, device)
        if copy is False and not shares and (expected.size or result_device(target, device) != device):
            if expected.size:
                with pytest.raises(BufferError, match="copy"):
                    interop.to(x, target.name, copy=False)
            continue
        plan = interop.explain(x, target.name, copy=copy)
        result = interop.to(x, target.name, copy=copy)
        assert target.is_tensor(result), note
        assert_same(target.read(result), expected, note)
        assert_same(target.operate(result), expected, f"an op on {note}")
        assert target.device(result) == result_device(target, device), note
        # A float8 scalar has no address that TensorFlow will tell.
        if expected.size and (expected.ndim or not expected.dtype.name.startswith("float8")):
            assert (target.address(result) == source.address(x)) == shares, (
                f"{note}: sharing should be {shares}"
            )
            assert plan.shares == shares, f"{note}: {plan}"
        del result  # so that each import is the only one of its address
    assert_same(source.read(x), expected, f"the source after converting {name}")


@among(dense_pair)
def test_every_dtype_keeps_its_bits(source: Kit, target: Kit, device: str) -> None:
    for dtype in common_dtypes(source, target):
        values = random_bits(dtype, (16, 32))
        check(source.make(values, device), values, source, target, device, "contiguous")


@among(dense_pair)
def test_scalars_and_empty_tensors(source: Kit, target: Kit, device: str) -> None:
    for dtype in set(common_dtypes(source, target)) & set(LAYOUT_DTYPES):
        for shape in ((), (1,), (0,), (3, 0, 2), (1, 1, 1, 1, 1, 1, 2)):
            values = counting(dtype, shape)
            check(source.make(values, device), values, source, target, device, "contiguous")


@among(dense_pair)
def test_every_layout(source: Kit, target: Kit, device: str) -> None:
    for dtype in set(common_dtypes(source, target)) & set(LAYOUT_DTYPES):
        values = random_bits(dtype, (3, 4, 6)) if "int" in dtype else counting(dtype, (3, 4, 6))
        for name, view, expected in each_view(source, values, device):
            check(view, expected, source, target, device, name)


@among(dense_pair)
def test_a_second_import_of_a_live_address(source: Kit, target: Kit, device: str) -> None:
    for dtype in common_dtypes(source, target):
        values = counting(dtype, (3, 4, 6))
        for name, view, expected in each_view(source, values, device):
            if name in ("contiguous", "stepped", "permuted"):
                first, second = interop.to(view, target.name), interop.to(view, target.name)
                assert_same(target.read(second), expected, f"{name} {dtype}")
                if device == "cpu" and should_share(view, expected, source, target, None, device):
                    assert target.address(second) == target.address(first), f"{name} {dtype}"


@st.composite
def strided_arrays(draw: st.DrawFn, dtypes: list[str]) -> Array:
    shape = tuple(draw(st.lists(st.integers(0, 5), max_size=4)))
    values = aligned(random_bits(draw(st.sampled_from(dtypes)), shape), draw(st.sampled_from([0, 0, 1, 16])))
    steps = [draw(st.sampled_from([1, 1, 2, -1, -3])) for _ in shape]
    index: Any = (*(slice(None, None, step) for step in steps), ...)
    view: Array = values[index].transpose(draw(st.permutations(range(len(shape)))))
    return np.broadcast_to(view, (2, *view.shape)) if draw(st.integers(0, 4)) == 0 else view


@among(dense)
def test_any_shape_strides_and_dtype(source: Kit, target: Kit) -> None:
    """NumPy can express any layout, and the source keeps whichever ones it shares."""
    numpy = kit_for("numpy")

    @settings(max_examples=20, derandomize=True, database=None, deadline=None)
    @given(strided_arrays(common_dtypes(source, target)), st.sampled_from([None, True]))
    def holds(values: Array, copy: bool | None) -> None:
        x = interop.to(values, source.name)
        if values.size and values.ndim and source is not numpy:
            shares = should_share(values, values, numpy, source, None, "cpu")
            assert (source.address(x) == values.ctypes.data) == shares
        assert_same(target.read(interop.to(x, target.name, copy=copy)), values)

    holds()


@among(dense)
def test_a_cast_gives_numpys_values(source: Kit, target: Kit, device: str) -> None:
    values = np.array([[0.0, 1.0, 2.75], [100.5, 3.3, 127.0]], np.float32)
    x = source.make(values, device)
    for dtype in common_dtypes(target):
        # A framework's own kernels, which a GPU uses too, differ on what float8 cannot hold.
        if (device == "cpu" and source is not target) or not dtype.startswith("float8"):
            with np.errstate(all="ignore"):
                expected = values.astype(dtype)
            assert_same(target.read(interop.to(x, target.name, dtype=dtype)), expected, dtype)


def narrowed(source: Kit, target: Kit) -> frozenset[str]:
    return target.capabilities.narrowed_dtypes.intersection(common_dtypes(source)) - {*common_dtypes(target)}


@among(lambda source, target: dense_pair(source, target) and bool(narrowed(source, target)))
def test_narrowing_never_changes_an_integer(source: Kit, target: Kit, device: str) -> None:
    for wide in narrowed(source, target):
        narrow = {"complex128": "complex64"}.get(wide, wide.replace("64", "32"))
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = interop.to(source.make(counting(wide, (5,)), device), target.name)
        assert_same(target.read(result), counting(narrow, (5,)), wide)
        assert [w.category for w in caught] == [interop.PrecisionWarning] * ("int" not in wide)
        large = source.make(np.array([1, 2**32 + 5 if "int" in wide else 1e300], wide), device)
        with pytest.raises(interop.InteropError, match="does not fit"):
            interop.to(large, target.name)


@among(dense)
def test_copy_true_is_independent_on_return(source: Kit, target: Kit, device: str) -> None:
    values = counting("float32", (512, 1024))
    x = source.make(values, device)
    result = interop.to(x, target.name, copy=True)
    source.overwrite(x)
    assert target.address(result) != source.address(x)
    assert_same(target.read(result), values)


@among(lambda source, target: dense_pair(source, target) and source.capabilities.memory == "immutable")
def test_immutable_memory_is_never_handed_out_writable(source: Kit, target: Kit, device: str) -> None:
    values = counting("float32", (8,))
    x = source.make(values, device)
    target.overwrite(interop.to(x, target.name))
    assert_same(source.read(x), values)


@among(dense)
def test_what_already_fits_comes_back_itself(kit: Kit, device: str) -> None:
    x = kit.make(counting("float32", (2, 3)), device)
    assert interop.to(x, kit.name) is x
    assert interop.to(x, x, dtype="float32", layout="dense", copy=False) is x
    assert interop.backend_of(x) == kit.name
    assert interop.spec(x) == interop.Spec(kit.name, "float32", (2, 3), device)


@among(dense)
def test_moves_between_host_and_device(source: Kit, target: Kit, device: str) -> None:
    values = counting("float32", (4, 5))
    for start, end in {(device, "cpu"), ("cpu", device), (device, device)}:
        if not source.has_device(start):
            continue
        x = source.make(values, start)
        if target.has_device(end):
            result = interop.to(x, target.name, device=end)
            assert target.device(result) == end
            assert_same(target.read(result), values, f"{start} to {end}")
        else:
            with pytest.raises(interop.InteropError, match="no device"):
                interop.to(x, target.name, device=end)
