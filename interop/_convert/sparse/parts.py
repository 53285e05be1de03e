"""The checked form of a sparse tensor that the rest of this package works on."""

from dataclasses import dataclass

from interop._base.aliases import Array
from interop._convert.exported import Dense
from interop._core import allocate, expand_pointers

INT32_MAX = 2**31 - 1


@dataclass(slots=True)
class Parts:
    """A sparse tensor's arrays, each exported once and on any device. The indices are in range.

    Entries are scalars in COO or in a CSR matrix, unless a result's structure has been kept or made.
    """

    shape: tuple[int, ...]
    layout: str
    values: Dense
    # For COO a vector for each axis, or one matrix. Otherwise the pointers, and each entry's column.
    indices: list[Dense]
    form: str = "vectors"  # of COO indices, as SparseCapabilities names it
    block: tuple[int, int] | None = None
    canonical: bool = True
    moved: str | None = None  # why the values are no longer the source's own memory
    device: str = "cpu"  # of the source, whose values may since have been fetched to the host
    _arrays: list[Array] | None = None

    @property
    def count(self) -> int:
        return self.values.spec.shape[0]

    def index_arrays(self) -> list[Array]:
        """On the host, to which they are fetched once."""
        if self._arrays is None:
            self._arrays = [part.on_host().to_numpy() for part in self.indices]
        return self._arrays

    def value_array(self) -> Array:
        return self.values.on_host().to_numpy()

    def coordinates(self) -> list[Array]:
        """One vector for each axis, with row pointers expanded."""
        arrays = self.index_arrays()
        return axes_of(arrays, self.form) if self.layout == "coo" else [rows_of(arrays[0]), arrays[1]]


def axes_of(arrays: list[Array], form: str) -> list[Array]:
    """A view for each axis, of COO indices that have this form."""
    return arrays if form == "vectors" else list(arrays[0] if form == "axes_first" else arrays[0].T)


def new_array(shape: tuple[int, ...], dtype: str) -> Array:
    """Uninitialised memory that every backend can share."""
    return allocate(shape, dtype).to_numpy()


def index_dtype_for(largest: int) -> str:
    return "int32" if largest <= INT32_MAX else "int64"


def rows_of(pointers: Array) -> Array:
    rows = new_array((int(pointers[-1]),), index_dtype_for(len(pointers)))
    expand_pointers(pointers, rows)
    return rows


def new_indices(form: str, ndim: int, count: int, dtype: str) -> tuple[list[Dense], list[Array]]:
    """Room for COO indices in that form, and a view for each axis."""
    shapes = [(count,)] * ndim if form == "vectors" else [(ndim, count)[:: 1 if form == "axes_first" else -1]]
    rooms = [allocate(shape, dtype) for shape in shapes]
    return list(map(Dense.own, rooms)), axes_of([room.to_numpy() for room in rooms], form)
