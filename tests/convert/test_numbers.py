"""`numbers=True`, and lists and tuples that are given directly."""

import enum
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

from interop import InteropError, explain, spec, to
from interop._base.dtypes import STANDARD_DTYPES, nearest_dtype


def test_a_tuple_is_a_tensor_unless_it_is_named_or_holds_something_else():
    assert (spec((1, 2)).shape, spec(()).shape, explain([], "numpy").result.shape) == ((2,), (0,), (0,))
    for record in (namedtuple("Point", "x y")(1, 2), (1, None), (1, "a")):
        assert to(record, "numpy") == record


@pytest.mark.needs("jax")
def test_an_empty_list_loses_no_precision():
    assert to([], "jax").shape == (0,)


def test_equal_numbers_become_tensors_of_their_own():
    pair = (0, 0)
    made = to({"step": 0, "epoch": 0, "a": pair, "b": pair}, "numpy", numbers=True)
    made["step"] += 5
    made["a"][0][...] = 5
    assert (made["epoch"], made["a"][1], made["b"][0]) == (0, 0, 0)


def test_a_dtype_casts_the_numbers_of_its_kind():
    tree = SimpleNamespace(reward=0.5, steps=[1, 2], done=False, size=np.float16(2))
    made, plans = (call(tree, "numpy", dtype="float32", numbers=True) for call in (to, explain))
    expected = ["float32", "int64", "bool", "float32"]
    assert (
        [x.dtype.name for x in vars(made).values()]
        == [x.result.dtype for x in vars(plans).values()]
        == expected
    )


def test_what_means_more_than_a_number_is_left():
    tree = [enum.IntEnum("Action", "LEFT").LEFT, np.str_("a"), np.datetime64("2020"), range(2), b"a"]
    assert all(a is b for a, b in zip(to(tree, "numpy", numbers=True), tree, strict=True))


def test_an_error_names_the_leaf():
    for leaf, message in (([[1], []], "ragged"), (2**70, "64 bits")):
        with pytest.raises(InteropError, match=rf"At x\['a'\]: .*{message}"):
            to({"a": leaf}, "numpy", numbers=True)
    with pytest.raises(InteropError, match="numbers='yes'"):
        to({}, "numpy", numbers="yes")


@pytest.mark.parametrize(
    ("wanted", "lacking", "nearest"),
    [
        ("complex64", "complex", "float32"),
        ("complex128", "complex", "float64"),
        ("complex128", "128", "complex64"),
        ("uint16", "uint", "int32"),
        ("uint64", "uint", "int64"),
        ("int4", "none", "int8"),
        ("bfloat16", "none", "float32"),
        ("float64", "64", "float32"),
        ("bool", "bool", "int8"),
    ],
)
def test_the_remedy_names_the_nearest_dtype(wanted, lacking, nearest):
    assert nearest_dtype(wanted, [name for name in STANDARD_DTYPES if lacking not in name]) == nearest
