"""A result and its source stay right, whatever a program does to the other one afterwards."""

import itertools
from typing import Any

import numpy as np
import pytest

import interop
from interop.testing.kit import Kit
from interop.testing.samples import assert_same, counting
from interop.testing.suite.expectations import among, common_dtypes, dense, dense_pair, should_share
from interop.testing.suite.steps import SHARING, VALUES, is_refused, reuse_freed_memory

COPIES = (None, False, True)


def converted(source: Kit, target: Kit, copy: bool | None, device: str) -> tuple[Any, Any, bool] | None:
    """A new source, its result, and whether they share. None where copy=False is rightly refused."""
    x = source.make_own(VALUES, device)
    shares = should_share(x, VALUES, source, target, copy, device)
    return None if copy is False and not shares else (x, interop.to(x, target.name, copy=copy), shares)


@among(lambda source, target: dense_pair(source, target) and bool(source.later_writes()))
def test_a_write_to_the_source_shows_only_where_it_may(source: Kit, target: Kit, device: str) -> None:
    for copy, (name, write) in itertools.product(COPIES, source.later_writes().items()):
        if case := converted(source, target, copy, device):
            x, result, shares = case
            write(x)
            if not (shares and target.capabilities.memory == "immutable"):  # copy=False promised no write
                assert_same(target.read(result), VALUES - shares, f"copy={copy}, after {name}")


@among(lambda source, target: dense_pair(source, target) and bool(target.later_writes()))
def test_a_write_to_the_result_shows_only_where_it_may(source: Kit, target: Kit, device: str) -> None:
    is_constant = source.capabilities.memory == "immutable"
    for copy, (name, write) in itertools.product(COPIES, target.later_writes().items()):
        if (case := converted(source, target, copy, device)) and not (is_constant and copy is False):
            x, result, shares = case
            assert is_refused(write, result) == (shares and is_constant), f"copy={copy}, {name}"
            expected = VALUES - (shares and not is_constant)
            assert_same(source.read(x), expected, f"copy={copy}, after {name}")


@among(dense_pair)
def test_a_result_survives_what_is_done_to_its_source(source: Kit, target: Kit, device: str) -> None:
    for copy, (name, move) in itertools.product(COPIES, {**source.later_moves(), "del": id}.items()):
        if case := converted(source, target, copy, device):
            x, result, shares = case
            if shares and not source.can_be_kept(x) and name != "del":
                continue  # copy=False promised to leave it alone
            is_refused(move, x)
            del x, case
            _others = reuse_freed_memory(source, device=device)
            assert_same(target.read(result), VALUES, f"copy={copy}, after {name}")


@among(dense_pair)
def test_a_source_survives_what_is_done_to_its_result(source: Kit, target: Kit, device: str) -> None:
    for copy, (name, move) in itertools.product(COPIES, {**target.later_moves(), "del": id}.items()):
        if case := converted(source, target, copy, device):
            x, result, _ = case
            is_refused(move, result)
            del result, case
            _others = reuse_freed_memory(source, target, device=device)
            assert_same(source.read(x), VALUES, f"copy={copy}, after {name}")


@among(lambda source, target: dense_pair(source, target) and target.capabilities.memory == "immutable")
def test_an_immutable_result_never_changes(source: Kit, target: Kit) -> None:
    for dtype, (name, convert) in itertools.product(common_dtypes(source, target), SHARING.items()):
        values = counting(dtype, VALUES.shape)
        x = source.make(values)
        result = convert(x, target.name)
        source.overwrite(x)
        assert_same(target.read(result), values, f"{name} of {dtype}")


@among(lambda source, target: dense_pair(source, target) and source.capabilities.memory != "immutable")
def test_a_tensor_that_requires_a_gradient_is_read_only(source: Kit, target: Kit, device: str) -> None:
    x = source.make(VALUES, device)
    if source.tracked(x) is None:
        assert not interop.spec(x).requires_grad
        return
    for convert in SHARING.values():
        result = convert(x, target.name)
        for write in target.later_writes().values():
            is_refused(write, result)
    assert_same(source.read(x), VALUES)


@among(lambda source, target: dense_pair(source, target) and bool(target.later_writes()))
def test_only_shared_state_is_tied(source: Kit, target: Kit, device: str) -> None:
    x = source.make(VALUES, device)
    tree = {"first": [x], "second": [x]}
    is_state = source.capabilities.memory != "immutable" or source.backend.is_variable(x)
    for name, result in {
        "to": interop.to(tree, target.name, copy=True),
        "a repeated container": interop.to(dict.fromkeys(tree, tree["first"]), target.name, copy=True),
        "a file": interop.loads(interop.dumps(tree), to=target.name),
    }.items():
        next(iter(target.later_writes().values()))(result["first"][0])
        assert_same(target.read(result["second"][0]), VALUES - is_state, name)


@among(dense)
def test_a_float_that_is_no_integer_is_refused(source: Kit, target: Kit, device: str) -> None:
    for value, dtype in ((np.nan, "int32"), (np.inf, "int16"), (-1, "uint8"), (128, "int8"), (3e9, "int32")):
        x = source.make(np.array([[1.5, value], [0, 2]], np.float32), device)
        for call in (interop.to, interop.explain):
            with pytest.raises(interop.InteropError, match=f"which {dtype} cannot hold"):
                call(x, target.name, dtype=dtype)
