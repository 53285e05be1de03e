"""Reads two tensors' values, element for element, in dtypes that hold them exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import interop
from interop._base.aliases import Array, Tensor
from interop._base.spec import Spec
from interop._convert import classify, guarded, read_entries
from interop._protocol.forms import Sparse


@dataclass(frozen=True)
class Elements:
    spec: Spec
    values: Array  # flat
    cells: Array | None = None  # of a sparse tensor: a row of indices for each value. Rows may repeat.
    offsets: Array | None = None  # of a ragged tensor

    @property
    def size(self) -> int:
        return math.prod(self.spec.shape) if self.offsets is None else len(self.values)

    def index_of(self, place: int) -> tuple[int, ...]:
        if self.offsets is None:
            return tuple(map(int, np.unravel_index(place, self.spec.shape)))
        first, *inner = map(int, np.unravel_index(place, (self.offsets[-1], *self.spec.shape[2:])))
        row = int(self.offsets.searchsorted(first, "right")) - 1
        return row, first - int(self.offsets[row]), *inner


def _wide_dtype(dtype: str) -> str:
    kinds = {"float": "float64", "complex": "complex128", "uint64": "uint64"}
    return next((wide for kind, wide in kinds.items() if kind in dtype), "int64")


def _widened(x: Tensor, dtype: str) -> Array:
    values: Array = interop.to(x, "numpy", dtype=_wide_dtype(dtype), device="cpu", layout="dense")
    return values.reshape(-1)


def read_elements(x: Tensor) -> Elements:
    """A sparse tensor is not made dense, since its shape may be far larger than memory."""
    spec, source = interop.spec(x), classify(x, alone=True)
    if spec.layout == "ragged":
        ragged = interop.to(x, "numpy", dtype=_wide_dtype(spec.dtype), device="cpu")
        return Elements(spec, np.reshape(ragged.values, -1), offsets=np.asarray(ragged.offsets))
    if source and spec.layout != "dense" and spec.shape:
        sparse = guarded(x, None, lambda: source.export(x))
        if isinstance(sparse, Sparse) and sparse.fill == 0:
            entries = read_entries(sparse)
            cells = np.stack(entries.coordinates(), 1)
            return Elements(spec, _widened(entries.value_array(), spec.dtype), cells)
    return Elements(spec, _widened(x, spec.dtype))


def _summed(side: Elements, places: Array, count: int) -> Array:
    sums = np.zeros(count, side.values.dtype)
    (np.bitwise_or if side.spec.dtype == "bool" else np.add).at(sums, places, side.values)
    return sums


def _dense(side: Elements, count: int) -> Array:
    if side.cells is None:
        return side.values
    return _summed(side, np.asarray(np.ravel_multi_index(tuple(side.cells.T), side.spec.shape)), count)


def matched_values(a: Elements, b: Elements) -> tuple[Array, Array, Callable[[int], tuple[int, ...]]]:
    """The values of two tensors of one shape in one order, and the index that each position stands for."""
    if a.cells is None or b.cells is None:
        count = len(a.values if a.cells is None else b.values)
        return (_dense(a, count), _dense(b, count), a.index_of)
    cells, places = np.unique(np.concatenate([a.cells, b.cells]), axis=0, return_inverse=True)
    first, second = np.split(places, [len(a.cells)])
    return (
        _summed(a, first, len(cells)),
        _summed(b, second, len(cells)),
        lambda place: tuple(cells[place].tolist()),
    )
