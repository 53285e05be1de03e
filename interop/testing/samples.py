"""Test values and comparisons, made with NumPy alone."""

import ctypes
import importlib
import importlib.util
import itertools
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from interop.backend import ALL_DTYPES, STANDARD_DTYPES

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

if importlib.util.find_spec("ml_dtypes"):
    importlib.import_module("ml_dtypes")  # teaches NumPy the names
    DTYPES = sorted(ALL_DTYPES)
else:
    DTYPES = sorted(STANDARD_DTYPES)
SLOW_CYCLES = 200_000_000  # about a tenth of a second on a GPU
# The shape of a sparse matrix, and the indices of its entries.
SHAPE = (4, 6)
ORDERED = np.array([[0, 0, 2, 3, 3], [1, 5, 0, 2, 4]], np.int64)


def aligned(values: Array, offset: int = 0) -> Array:
    """A C-order copy that starts `offset` bytes past a 64-byte boundary."""
    block = np.empty(values.nbytes + 64 + offset, np.uint8)
    start = -block.ctypes.data % 64 + offset
    copy: Array = np.ndarray(values.shape, values.dtype, block, start)
    copy[...] = values
    return copy


def random_bits(dtype: str, shape: Shape, seed: int = 0) -> Array:
    """Any bit pattern of the dtype, so NaN payloads, infinities and subnormals are among them."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype)
    size = int(np.prod(shape)) * kind.itemsize
    return rng.integers(0, 2 if dtype == "bool" else 256, size, np.uint8).view(kind).reshape(shape)


def send(x: Any) -> None:
    """As a queue between processes does. torch moves the tensor to shared memory for it."""
    ForkingPickler.loads(ForkingPickler.dumps(x))


def counting(dtype: str, shape: Shape) -> Array:
    """Small positive values that survive arithmetic in every dtype."""
    return np.asarray(np.arange(int(np.prod(shape))).reshape(shape) % 7 + 1, np.float32).astype(dtype)


def varied(dtype: str, shape: Shape) -> Array:
    """Values with no short period, so that reading the wrong cell shows. Their sums are exact in bfloat16."""
    drawn = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 4, shape) + (dtype != "bool")
    return np.asarray(drawn, np.float32).astype(dtype)


def rows_of(values: Array, offsets: Array) -> list[Array]:
    return [values[start:stop] for start, stop in itertools.pairwise(offsets)]


def strided_views(x: Any, values: Array, *more: str) -> Iterator[tuple[str, Any, Array]]:
    """Slices of a 3-d tensor that every framework with views has, and `more` that have negative steps."""
    forward = {"stepped": np.s_[:, ::2, 1::2], "offset": np.s_[1:], "cropped": np.s_[:, 1:, :3]}
    backward = {"reversed": np.s_[::-1], "mirrored": np.s_[..., ::-1]}
    indices: dict[str, Any] = {**forward, "column": np.s_[:, 1, 2], **{name: backward[name] for name in more}}
    return ((name, x[index], values[index]) for name, index in indices.items())


def in_native_order(values: Array) -> Array:
    return values if values.dtype.isnative else values.byteswap().view(values.dtype.newbyteorder())


def assert_same(actual: Array, expected: Array, note: str = "") -> None:
    """Equal in dtype, shape and every bit."""
    actual, expected = in_native_order(actual), in_native_order(np.asarray(expected))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{note}: got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    )
    assert actual.tobytes() == expected.tobytes(), f"{note}: wrong values\n{actual!r}\nexpected\n{expected!r}"


def csr_parts(indices: Array, values: Array, shape: Shape) -> list[Array]:
    """The row pointers, the columns and the values. Empty unless the entries are a matrix's rows in order."""
    rows = indices[0]
    if len(shape) != 2 or (np.diff(rows) < 0).any() or ((rows < 0) | (rows >= shape[0])).any():
        return []
    return [np.searchsorted(rows, np.arange(shape[0] + 1)).astype(rows.dtype), indices[1], values]


def csr_indices(pointers: Array, columns: Array) -> Array:
    return np.stack(
        [np.repeat(np.arange(len(pointers) - 1, dtype=columns.dtype), np.diff(pointers)), columns]
    )


_unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_address(capsule: object) -> int:
    """The data pointer in a legacy DLPack capsule, which is its first field."""
    return ctypes.c_void_p.from_address(_unwrap(capsule, b"dltensor")).value or 0


def capsule_flags(capsule: object) -> int:
    """The flags of a versioned DLPack capsule, which follow its version and two pointers."""
    return ctypes.c_uint64.from_address(_unwrap(capsule, b"dltensor_versioned") + 24).value


def reference(indices: Array, values: Array, shape: Shape) -> Array:
    dense = np.zeros(shape, values.dtype)
    for cell, value in zip(indices.T, values, strict=True):
        dense[tuple(cell)] += value
    return dense
