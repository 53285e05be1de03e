"""Test values and comparisons, made with NumPy alone."""

import ctypes
import importlib
import importlib.util
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from interop.backend import ALL_DTYPES, STANDARD_DTYPES

Array = np.ndarray[Any, Any]

if importlib.util.find_spec("ml_dtypes"):
    importlib.import_module("ml_dtypes")  # teaches NumPy the names
    DTYPES = sorted(ALL_DTYPES)
else:
    DTYPES = sorted(STANDARD_DTYPES)
SLOW_CYCLES = 200_000_000  # about a tenth of a second on a GPU


def aligned(values: Array, offset: int = 0) -> Array:
    """A C-order copy that starts `offset` bytes past a 64-byte boundary."""
    block = np.empty(values.nbytes + 64 + offset, np.uint8)
    start = -block.ctypes.data % 64 + offset
    copy: Array = np.ndarray(values.shape, values.dtype, block, start)
    copy[...] = values
    return copy


def random_bits(dtype: str, shape: tuple[int, ...], seed: int = 0) -> Array:
    """Any bit pattern of the dtype, so NaN payloads, infinities and subnormals are among them."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype)
    size = int(np.prod(shape)) * kind.itemsize
    return rng.integers(0, 2 if dtype == "bool" else 256, size, np.uint8).view(kind).reshape(shape)


def send(x: Any) -> None:
    """As a queue between processes does. torch moves the tensor to shared memory for it."""
    ForkingPickler.loads(ForkingPickler.dumps(x))


def counting(dtype: str, shape: tuple[int, ...]) -> Array:
    """Small positive values that survive arithmetic in every dtype."""
    return np.asarray(np.arange(int(np.prod(shape))).reshape(shape) % 7 + 1, np.float32).astype(dtype)


def varied(dtype: str, shape: tuple[int, ...]) -> Array:
    """Values with no short period, so that reading the wrong cell shows. Their sums are exact in bfloat16."""
    drawn = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 4, shape) + (dtype != "bool")
    return np.asarray(drawn, np.float32).astype(dtype)


def strided_views() -> Iterator[tuple[str, Any]]:
    """Index expressions for a 3-d array, in the syntax that every framework with views accepts."""
    yield "stepped", np.s_[:, ::2, 1::2]
    yield "offset", np.s_[1:]
    yield "cropped", np.s_[:, 1:, :3]
    yield "column", np.s_[:, 1, 2]


def assert_same(actual: Array, expected: Array, note: str = "") -> None:
    """Equal in dtype, shape and every bit."""
    expected = np.asarray(expected)
    if not expected.dtype.isnative:
        expected = expected.byteswap().view(expected.dtype.newbyteorder())
    if not actual.dtype.isnative:
        actual = actual.byteswap().view(actual.dtype.newbyteorder())
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{note}: got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    )
    assert actual.tobytes() == expected.tobytes(), f"{note}: wrong values\n{actual!r}\nexpected\n{expected!r}"


def row_pointers(rows: Array, height: int) -> Array:
    return np.searchsorted(rows, np.arange(height + 1)).astype(rows.dtype)


def rows_in_order(indices: Array, shape: tuple[int, ...]) -> bool:
    rows = indices[0]
    return len(shape) == 2 and bool((np.diff(rows) >= 0).all() and ((rows >= 0) & (rows < shape[0])).all())


def csr_indices(pointers: Array, columns: Array) -> Array:
    return np.stack([np.repeat(np.arange(len(pointers) - 1), np.diff(pointers)), columns])


_unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_address(capsule: object) -> int:
    """The data pointer in a legacy DLPack capsule, which is its first field."""
    return ctypes.c_void_p.from_address(_unwrap(capsule, b"dltensor")).value or 0


def capsule_flags(capsule: object) -> int:
    """The flags of a versioned DLPack capsule, which follow its version and two pointers."""
    return ctypes.c_uint64.from_address(_unwrap(capsule, b"dltensor_versioned") + 24).value


def reference(indices: Array, values: Array, shape: tuple[int, ...]) -> Array:
    dense = np.zeros(shape, values.dtype)
    for cell, value in zip(indices.T, values, strict=True):
        dense[tuple(cell)] += value
    return dense
