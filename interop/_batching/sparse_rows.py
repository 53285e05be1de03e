"""Cuts rows out of a sparse tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._convert.exports import host_array
from interop._convert.sparse.order import canonicalize
from interop._convert.sparse.read import read_entries, require_zero_fill
from interop._core import Buffer
from interop._protocol.forms import Sparse


def _kept(array: Array) -> Array:
    return Buffer.from_numpy(array)._kept().to_numpy()


def sparse_cutter(sparse: Sparse, keep_csr: bool) -> Callable[[int | slice], Sparse]:
    require_zero_fill(sparse)
    entries = read_entries(sparse)
    if not entries.canonical:
        entries = canonicalize(entries, "vectors", "int64")
    values, inner = _kept(host_array(entries.values)), entries.shape[1:]
    pointers: Any = None if entries.pointers is None else _kept(entries.pointers)
    held = list(map(_kept, entries.axes))
    rows = None if pointers is not None else np.ascontiguousarray(held[0])
    others = held if rows is None else held[1:]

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
