"""The checked form of a sparse tensor that the rest of this package works on."""

from dataclasses import dataclass, field
from typing import Any

from interop._base.aliases import Array
from interop._core import Buffer, allocate, expand_pointers

INT32_MAX = 2**31 - 1


@dataclass
class Entries:
    """Scalar entries whose indices are on the host and in range."""

    shape: tuple[int, ...]
    # A vector of any backend, on any device. It is fetched to the host only if it has to be rearranged.
    values: Any
    # One int32 or int64 vector for each axis, or the columns alone if there are row pointers.
    axes: list[Array]
    canonical: bool
    pointers: Array | None = None
    # The matrix that `axes` are views of, if they came as one, and its form.
    matrix: Array | None = None
    form: str = "vectors"
    # Why the values are no longer the source's own memory.
    rearranged: str | None = None
    # The indices were converted or worked out, so they are no longer the source's own arrays.
    reindexed: bool = False
    # The device tensors and Buffers that index arrays were read from, by the array's id.
    originals: dict[int, tuple[Array, Any]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(self.axes[0])

    def coordinates(self) -> list[Array]:
        """One vector for each axis, with row pointers expanded."""
        return self.axes if self.pointers is None else [rows_of(self.pointers), self.axes[0]]


def new_array(shape: tuple[int, ...], dtype: str) -> Array:
    """Uninitialised memory that every backend can share."""
    return allocate(shape, dtype).to_numpy()


def as_own(array: Array) -> Buffer:
    """For an array that was made for this result, which any target can then take without a copy."""
    return Buffer.from_numpy(array)._as_own()


def index_dtype_for(largest: int) -> str:
    return "int32" if largest <= INT32_MAX else "int64"


def rows_of(pointers: Array) -> Array:
    rows = new_array((int(pointers[-1]),), index_dtype_for(len(pointers)))
    expand_pointers(pointers, rows)
    return rows


def new_axes(form: str, ndim: int, count: int, dtype: str) -> tuple[Array | None, list[Array]]:
    """Room for indices in a backend's form: the matrix, if it is one, and a view for each axis."""
    if form == "vectors":
        return None, [new_array((count,), dtype) for _ in range(ndim)]
    matrix = new_array((ndim, count) if form == "axes_first" else (count, ndim), dtype)
    return matrix, list(matrix if form == "axes_first" else matrix.T)
