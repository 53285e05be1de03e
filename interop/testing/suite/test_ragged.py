"""Ragged tensors and padded batches, for every pair."""

import gc
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest

import interop
from interop.testing.kit import Kit
from interop.testing.samples import Array, assert_same, counting, random_bits, rows_of
from interop.testing.suite.expectations import among, common_dtypes, dense, result_device, should_share

OFFSETS = np.array([0, 2, 2, 7, 8], np.int32)
# With the shape of the values after their first axis.
CASES = {
    "rows": (OFFSETS, ()),
    "boxes": (OFFSETS, (3, 2)),
    "equal rows": (np.array([0, 2, 4], np.int32), ()),
    "empty rows": (np.array([0, 0, 0], np.int32), (2,)),
    "no rows": (np.array([0], np.int32), ()),
}
DTYPES = ("bool", "uint8", "int32", "bfloat16", "float32", "int64", "complex64")


def assert_rows(kit: Kit, x: Any, expected: Sequence[Array], note: str = "") -> None:
    values, offsets = kit.ragged_parts(x)
    assert kit.is_tensor(values), note
    assert kit.read(offsets).tolist() == np.cumsum([0, *map(len, expected)]).tolist(), note
    if expected:
        assert_same(kit.read(values), np.concatenate(expected), note)


def padded(rows: Sequence[Array], fill: Any, like: Array) -> Array:
    whole = np.full((len(rows), max(map(len, rows), default=0), *like.shape[1:]), fill, like.dtype)
    for index, row in enumerate(rows):
        whole[index, : len(row)] = row
    return whole


@among(dense)
def test_every_form_keeps_its_rows(source: Kit, target: Kit, device: str) -> None:
    for case, (offsets, inner) in CASES.items():
        values = counting("float32", (offsets[-1], *inner))
        rows = rows_of(values, offsets)
        for name, x in source.ragged_forms(values, offsets, device):
            note = f"{name}, {case}"
            found, plan = interop.spec(x), interop.explain(x, target.name)
            assert (found.backend, found.layout, found.shape) == (
                source.name,
                "ragged",
                (len(rows), -1, *inner),
            )
            assert (plan.result.layout, plan.result.shape) == ("ragged", found.shape), note
            if source is target:
                assert interop.to(x, target.name) is x, note
            result = interop.to(x, target.name, copy=source is target or None)
            assert_rows(target, result, rows, note)
            assert {target.device(part) for part in target.ragged_parts(result)[:1]} == {
                result_device(target, device)
            }, note
            whole = interop.to(x, target.name, layout="dense", pad=-1)
            assert_same(target.read(whole), padded(rows, -1, values), note)
            assert interop.explain(x, target.name, pad=-1).result.shape == target.read(whole).shape, note


@among(lambda source, target: dense(source, target) and source is not target)
def test_the_values_are_shared_as_a_dense_tensor_is(source: Kit, target: Kit, device: str) -> None:
    for dtype in set(DTYPES) & set(common_dtypes(source, target)):
        values = random_bits(dtype, (8, 16))
        _, x = next(source.ragged_forms(values, OFFSETS, device))
        part = source.ragged_parts(x)[0]
        for copy in (None, False, True):
            shares = should_share(part, values, source, target, copy, device)
            if copy is False and not shares:
                with pytest.raises(BufferError, match="copy"):
                    interop.to(x, target.name, copy=False)
                continue
            assert interop.explain(x, target.name, copy=copy).shares == shares
            result = interop.to(x, target.name, copy=copy)
            assert_rows(target, result, rows_of(values, OFFSETS), f"{dtype}, copy={copy}")
            assert (target.address(target.ragged_parts(result)[0]) == source.address(part)) == shares
            del result  # so that each import is the only one of its address
            gc.collect(0)


@among(dense)
def test_a_cast_changes_only_the_values(source: Kit, target: Kit, device: str) -> None:
    values = counting("float32", (8,))
    for name, x in source.ragged_forms(values, OFFSETS, device):
        assert_rows(
            target, interop.to(x, target.name, dtype="int32"), rows_of(values.astype("int32"), OFFSETS), name
        )


@among(dense)
def test_a_later_write_to_the_offsets_does_not_reach_the_result(source: Kit, target: Kit) -> None:
    values = counting("float32", (8,))
    _, x = next(source.ragged_forms(values, OFFSETS))
    result = interop.to(x, target.name, copy=source is target or None)
    source.overwrite(source.ragged_parts(x)[1])
    assert_rows(target, result, rows_of(values, OFFSETS))


@among(dense)
def test_bad_offsets_are_refused(source: Kit, target: Kit, device: str) -> None:
    for offsets in ([1, 8], [0, 7], [0, 9], [0, 5, 3, 8], [0, -1, 8], [0, 2**30, 8]):
        _, x = next(source.ragged_forms(counting("float32", (8,)), np.array(offsets, np.int32), device))
        for options in ({}, {"pad": 0}, {"copy": True}):
            with pytest.raises(interop.InteropError, match="offsets"):
                interop.to(x, target.name, **options)


@among(dense)
def test_rows_and_batches(source: Kit, target: Kit, device: str) -> None:
    values = counting("float32", (8, 2))
    rows = rows_of(values, OFFSETS)
    for name, x in source.ragged_forms(values, OFFSETS, device):
        for found, row in zip(interop.unstack(x), rows, strict=True):
            assert_same(source.read(found), row, name)
        plain, masked = (
            interop.batches(x, 3, to=target.name),
            interop.batches(x, 3, to=target.name, pad=9, mask=True),
        )
        for part, batch, (whole, mask) in zip((rows[:3], rows[3:]), plain, masked, strict=True):
            assert_rows(target, batch, part, name)
            assert_same(target.read(whole), padded(part, 9, values), name)
            assert_same(target.read(mask), padded(part, 9, values) != 9, name)


@among(dense)
def test_stacking_items_of_different_lengths(source: Kit, target: Kit, device: str) -> None:
    for dtype in set(DTYPES) & set(common_dtypes(source, target)) - {"bool"}:
        values = counting(dtype, (8, 2))
        rows = rows_of(values, OFFSETS)
        items = [source.make(row, device) for row in rows]
        whole, mask = interop.stack(items, to=target.name, pad=9, mask=True)
        assert_same(target.read(whole), padded(rows, 9, values), dtype)
        assert_same(target.read(mask), padded(rows, 9, values) != 9, dtype)
        assert target.device(whole) == target.device(mask) == result_device(target, device)
        assert_rows(target, interop.stack(items, to=target.name, ragged=True), rows, dtype)
        with pytest.raises(interop.InteropError, match="pad="):
            interop.stack(items, to=target.name)


@among(dense)
def test_it_is_stored_and_packed(source: Kit, target: Kit) -> None:
    for offsets, inner in CASES.values():
        values = counting("float32", (offsets[-1], *inner))
        for name, x in source.ragged_forms(values, offsets):
            data, packed = interop.dumps({"x": x}), pickle.loads(pickle.dumps(interop.pack(x)))
            assert_rows(source, interop.loads(data)["x"], rows_of(values, offsets), name)
            assert_rows(target, interop.loads(data, to=target.name)["x"], rows_of(values, offsets), name)
            assert_rows(target, interop.unpack(packed, to=target.name), rows_of(values, offsets), name)
