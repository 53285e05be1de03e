"""Cuts rows out of a sparse tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._convert import kept, read_entries
from interop._core import Buffer
from interop._protocol.forms import Sparse


def _kept(array: Array) -> Array:
    return kept(Buffer.from_numpy(array)).to_numpy()


def sparse_cutter(sparse: Sparse, keep_csr: bool) -> Callable[[int | slice], Sparse]:
    entries = read_entries(sparse, ordered=True)
    values, inner, is_csr = _kept(entries.value_array()), entries.shape[1:], entries.layout == "csr"
    first, *others = map(_kept, entries.index_arrays() if is_csr else entries.coordinates())
    pointers: Any = first if is_csr else None
    rows = None if is_csr else np.ascontiguousarray(first)

    def offsets(numbers: Any) -> Any:
        return pointers[numbers] if rows is None else rows.searchsorted(np.asarray(numbers, rows.dtype))

    def cut(index: int | slice) -> Sparse:
        start, stop = (index, index + 1) if isinstance(index, int) else (index.start, index.stop)
        span = slice(*offsets([start, stop]))
        axes = tuple(axis[span] for axis in others)
        if isinstance(index, int):
            return Sparse(inner, values[span], axes)
        shape = (stop - start, *inner)
        if rows is None or (keep_csr and len(shape) == 2):
            return Sparse(shape, values[span], axes[0], offsets(np.arange(start, stop + 1)) - span.start)
        return Sparse(shape, values[span], (rows[span] - start, *axes))

    return cut
