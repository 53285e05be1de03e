"""Python numbers, and nested lists of them, as a source."""

from functools import partial
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import KNOWN_DTYPES, dtype_error
from interop._base.errors import MAX_DEPTH, InteropValueError, cycle_error, depth_error
from interop._base.spec import Spec
from interop._convert.provisional import provisional
from interop._protocol.forms import Deferred

# In a container these stay plain values, but on its own each is a tensor.
SEQUENCES = (bytes, bytearray, range)
_PYTHON_NUMBERS = (bool, int, float, complex)
NUMBERS = (*_PYTHON_NUMBERS, np.number, np.bool_)


def is_number(x: object) -> bool:
    """Python's own or NumPy's, and not a subclass such as an enum, which means more than its value."""
    return type(x) in _PYTHON_NUMBERS or (isinstance(x, np.generic) and x.dtype.name in KNOWN_DTYPES)


def is_number_list(x: object) -> bool:
    """Whether `x` is a list with nothing but numbers in it, at any depth."""
    return type(x) is list and holds_only_numbers(x)


def holds_only_numbers(x: object) -> bool:
    """The same for a list or a tuple."""
    if type(x) not in (list, tuple):
        return False
    level: list[Any] = [x]
    for _ in range(MAX_DEPTH):
        rows = {id(row): row for row in level}.values()
        first = next((row[0] for row in rows if row), 0)
        if not isinstance(first, (*NUMBERS, list, tuple)):
            return False
        kinds = {kind for row in rows for kind in map(type, row)}
        if not all(kind in (list, tuple) or issubclass(kind, NUMBERS) for kind in kinds):
            return False
        if not kinds & {list, tuple}:
            return True
        level = [item for row in rows for item in row if type(item) in (list, tuple)]
        if any(row is x for row in level):
            raise cycle_error()
    raise depth_error()


def made_by_copying(reason: str, values: Array) -> Deferred:
    if values.dtype.name not in KNOWN_DTYPES:
        raise dtype_error(values.dtype.name)
    return Deferred(reason, Spec(None, values.dtype.name, values.shape), lambda: values)


def _if_floating(rounded: Deferred, integer: int, dtype: str | None) -> Deferred:
    if dtype is None or "int" in dtype:
        raise InteropValueError(
            f"The integer {integer} would become an inexact float, as no dtype holds it together "
            "with the floats or negative numbers beside it.",
            "Convert them apart, or make it a float first.",
        )
    return rounded


def export_range(x: range) -> Deferred:
    if x and not all(-(2**63) <= end < 2**63 for end in (x[0], x[-1])):
        raise InteropValueError("The range does not fit in int64.", "Make it a list first.")

    def make() -> Array:  # in wrapping arithmetic, since np.arange counts its length in floats
        steps = np.arange(len(x), dtype=np.uint64)
        steps *= np.uint64(x.step % 2**64)
        steps += np.uint64(x.start % 2**64)
        return steps.view(np.int64)

    return Deferred("a range has no memory to share", Spec(None, "int64", (len(x),)), make)


def export_numbers(x: Any) -> Deferred:
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise InteropValueError(
            "The nested list is ragged or too deep, so it is not a tensor.",
            "Pass pad= to pad its rows to one length, or use interop.stack(rows, ragged=True).",
            plain_remedy="Pad its rows to one length.",
        ) from error
    if values.dtype == object:
        raise InteropValueError("An integer does not fit in 64 bits.", "Make it a float first.")
    reason = "Python numbers have no tensor memory to share"
    # NumPy falls back on floats for a mix of int64 and uint64 too, and past 2**53 those skip integers.
    if values.dtype.char in "dD" and values.size > 1 and not np.maximum.reduce(abs(values), None) < 2.0**53:
        given = np.asarray(x, object)
        integers = [int(item) for item in given.flat if isinstance(item, int | np.integer | np.bool_)]
        whole = len(integers) == values.size
        if whole and min(integers) >= 0:
            return made_by_copying(reason, np.array(integers, np.uint64).reshape(values.shape))
        if inexact := max(integers, key=abs) if whole else next((n for n in integers if float(n) != n), None):
            rounded = made_by_copying(reason, values)
            return provisional(reason, rounded.spec, partial(_if_floating, rounded, inexact))
    return made_by_copying(reason, values)
