"""`assert_close`: compares tensors and containers from any frameworks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tree
from interop._base.errors import InteropError, InteropValueError, type_name
from interop._convert import NUMBERS, classify, is_number_list
from interop._trees import containers
from interop._trees.walk import flatten
from interop.testing.elements import Elements, matched_values, read_elements

# Relative and absolute. Those of float8 allow for one rounding. Integers and booleans must be equal.
TOLERANCES = {
    **dict.fromkeys(("float64", "complex128"), (1e-7, 1e-7)),
    **dict.fromkeys(("float32", "complex64"), (1.3e-6, 1e-5)),
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float8_e3m4": (2**-5, 1e-5),
    **{f"float8_e4m3{kind}": (2**-4, 1e-5) for kind in ("", "fn", "fnuz", "b11fnuz")},
    **{f"float8_e5m2{kind}": (2**-3, 1e-5) for kind in ("", "fnuz")},
    "float8_e8m0fnu": (2**-1, 1e-5),
    "float4_e2m1fn": (2**-2, 1e-5),
}


@dataclass(frozen=True)
class _Difference:
    path: str
    problem: str
    excess: float = math.inf  # how far the worst element is outside its tolerance


def assert_close(
    actual: Tree, expected: Tree, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Asserts that two tensors, or two containers of tensors, have nearly the same values.

    Every element must have `abs(actual - expected) <= atol + rtol * abs(expected)`. Shapes and the
    containers' keys must match. Frameworks, devices, layouts and dtypes need not. A NaN matches a NaN, and
    a leaf that is not numeric must be equal.

    Args:
        actual: A tensor of any framework, a number, a list of numbers, or a container of those.
        expected: The same, with the values that `actual` should have.
        rtol: The relative tolerance. By default it suits the coarser dtype of each two tensors, and is 0
            for integers and booleans.
        atol: The absolute tolerance, whose default is chosen in the same way.

    Raises:
        AssertionError: They differ. The message names the worst element, and its path in the container.
        InteropError: A tolerance is negative or not finite, a container holds itself, or a tensor's
            values cannot be read.

    Example:
        >>> import numpy as np
        >>> from interop.testing import assert_close
        >>> assert_close({"w": np.float32([0.1, 0.2])}, {"w": [0.1, 0.2]})
        >>> assert_close({"w": np.zeros(2)}, {"w": np.zeros(3)})
        Traceback (most recent call last):
        AssertionError: Not close at ['w']: got the shape (2,), expected (3,).
    """
    __tracebackhide__ = True
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
            raise InteropValueError(
                f"{name}={tolerance!r} is not a tolerance.", "Pass a finite number, 0 or more, or None."
            )
    for tree in (actual, expected):
        flatten(tree)  # which refuses a container that holds itself
    differences = sorted(_differences(actual, expected, "", rtol, atol), key=lambda found: -found.excess)
    if differences:
        worst, *others = differences
        message = f"Not close at {worst.path}: " if worst.path else "Not close: "
        paths = ", ".join(other.path for other in others[:5]) + ", ..." * (len(others) > 5)
        raise AssertionError(
            message + worst.problem + f"\nThere are {len(others)} more, at {paths}" * bool(others)
        )


def _is_tensor(x: object) -> bool:
    return isinstance(x, NUMBERS) or classify(x, numeric=True) is not None


def _as_tensor(x: Any) -> Any:
    """A list or tuple of numbers can stand for one. None if `x` cannot."""
    if type(x) in (list, tuple):
        return list(x) if is_number_list(list(x)) else None
    return x if _is_tensor(x) else None


def _differences(
    actual: Any, expected: Any, path: str, rtol: float | None, atol: float | None
) -> Iterator[_Difference]:
    if type(actual) is int and type(expected) is int and actual == expected:
        return  # however long
    has_tensor = _is_tensor(actual) or _is_tensor(expected)
    if has_tensor and (a := _as_tensor(actual)) is not None and (b := _as_tensor(expected)) is not None:
        try:
            yield from _compare(read_elements(a), read_elements(b), path, rtol, atol)
        except InteropError as error:
            error.path = path + error.path
            raise
        return
    got, wanted = containers.open_container(actual), containers.open_container(expected)
    if got and wanted and isinstance(actual, Sequence) == isinstance(expected, Sequence):
        for key in wanted.items | got.items:
            step = path + containers.step_name(expected if key in wanted.items else actual, key)
            if key in got.items and key in wanted.items:
                yield from _differences(got.items[key], wanted.items[key], step, rtol, atol)
            else:
                yield _Difference(step, "it is not expected." if key in got.items else "it is missing.")
    elif got or wanted or has_tensor:
        yield _Difference(path, f"got a {type_name(actual)}, expected a {type_name(expected)}.")
    elif not (actual is expected or np.array_equal(actual, expected)):
        yield _Difference(path, f"got {actual!r:.200}, expected {expected!r:.200}.")


def _gaps(got: Array, wanted: Array) -> Array:
    if got.dtype.kind in "iu" and wanted.dtype.kind in "iu":  # a float would lose the last digits
        return np.array(np.abs(got.astype(object) - wanted.astype(object)), np.float64)
    return np.asarray(np.abs(got - wanted))


def _compare(
    actual: Elements, expected: Elements, path: str, rtol: float | None, atol: float | None
) -> Iterator[_Difference]:
    if actual.spec.shape != expected.spec.shape:
        yield _Difference(path, f"got the shape {actual.spec.shape}, expected {expected.spec.shape}.")
        return
    if actual.offsets is not None and expected.offsets is not None:
        got, wanted = np.diff(actual.offsets), np.diff(expected.offsets)
        if (rows := np.flatnonzero(got != wanted)).size:
            yield _Difference(path, f"row {rows[0]} has {got[rows[0]]} items, expected {wanted[rows[0]]}.")
            return
    usual = max(TOLERANCES.get(side.spec.dtype, (0.0, 0.0)) for side in (actual, expected))
    rtol, atol = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
    got, wanted, index_of = matched_values(actual, expected)
    unequal = np.flatnonzero((got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))
    got, wanted = got[unequal], wanted[unequal]
    with np.errstate(all="ignore"):
        gaps = _gaps(got, wanted)
        allowed = np.where(np.isfinite(wanted), atol + rtol * np.abs(wanted * 1.0), 0)
        failing = np.flatnonzero(~(gaps <= allowed))
        excess = np.nan_to_num(gaps[failing] - allowed[failing], nan=math.inf, posinf=math.inf)
    if not failing.size:
        return
    worst = failing[excess.argmax()]
    yield _Difference(
        path,
        f"{failing.size:,} of {expected.size:,} elements differ by more than "
        f"rtol={rtol:g} and atol={atol:g} allow.\n"
        f"The worst is at index {index_of(unequal[worst])}: got {got[worst]}, expected {wanted[worst]}, "
        f"off by {gaps[worst]:g} where {allowed[worst]:g} is allowed.\n"
        f"The tensors are {actual.spec}, and {expected.spec}.",
        float(excess.max()),
    )
