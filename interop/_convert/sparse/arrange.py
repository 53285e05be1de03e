"""Gives checked parts the layout and the form of indices that the target takes, writing each array once."""

from typing import cast

import numpy as np

from interop._convert.exported import Dense, export_dense
from interop._convert.neutral import NEUTRAL
from interop._convert.sparse.layouts import IndexForm, is_structured
from interop._convert.sparse.order import in_order
from interop._convert.sparse.parts import Parts, new_array, new_indices
from interop._convert.sparse.structured import structured
from interop._core import Buffer, LoadedBackend, expand_pointers, rewrite_indices

_POINTER_BLOCK = 1 << 16


def fits(parts: Parts, layout: str, wanted: IndexForm) -> bool:
    """Whether the target takes the index arrays as they are."""
    if not (parts.canonical and parts.layout == layout and parts.form == wanted.form):
        return False
    dtype = parts.indices[0].spec.dtype
    for part in parts.indices:
        if not part.is_contiguous(dtype):
            return False
    return dtype in wanted.dtypes


def arrange(
    parts: Parts, layout: str, wanted: IndexForm, block: tuple[int, int] | None, target: LoadedBackend
) -> Parts:
    """For parts that do not fit. `block` is the source's, which reading it may have spread out."""
    dtype = wanted.dtypes[0]
    if parts.layout != layout and is_structured(layout, parts.shape):
        parts = structured(parts, layout, block, target)
    elif parts.canonical and parts.layout == layout != "coo":  # the columns are many, and so keep their width
        stored = parts.indices[-1].spec.dtype
        dtype = stored if stored in wanted.dtypes else dtype
    parts = in_order(parts, wanted.form, dtype)
    if parts.layout == layout and parts.form == wanted.form:
        indices = parts.indices
    else:
        indices = _as_coo(parts, wanted.form, dtype) if layout == "coo" else _as_csr(parts, dtype)
    indices = [part if part.is_contiguous(dtype) else _retyped(part.on_host(), dtype) for part in indices]
    return Parts(parts.shape, layout, parts.values, indices, wanted.form, parts.block, moved=parts.moved)


def _retyped(indices: Buffer, dtype: str) -> Dense:
    return Dense(None, NEUTRAL, cast(Buffer, indices._cast(dtype)))  # the kernels decline no integer


def _as_coo(parts: Parts, form: str, dtype: str) -> list[Dense]:
    if parts.layout == "coo" and form != "entries_first":  # each axis is then one run of memory
        given = list(map(Dense.on_host, parts.indices))
        made = rewrite_indices(given, parts.form, form, len(parts.shape), parts.count, dtype)
        return [Dense(None, NEUTRAL, buffer) for buffer in made]
    indices, axes = new_indices(form, len(parts.shape), parts.count, dtype)
    if parts.layout == "csr":
        pointers, columns = parts.index_arrays()
        expand_pointers(pointers, axes[0], columns, axes[1])
    else:
        for out, axis in zip(axes, parts.coordinates(), strict=True):
            out[:] = axis
    return indices


def _as_csr(parts: Parts, dtype: str) -> list[Dense]:
    rows, columns = parts.coordinates()
    rows, pointers = np.ascontiguousarray(rows), new_array((parts.shape[0] + 1,), dtype)
    last = int(rows[-1]) if len(rows) else -1
    for start in range(0, last + 1, _POINTER_BLOCK):
        stop = min(start + _POINTER_BLOCK, last + 1)
        pointers[start:stop] = rows.searchsorted(np.arange(start, stop, dtype=rows.dtype))
    pointers[last + 1 :] = len(rows)
    return [Dense.own(pointers), parts.indices[1] if parts.form == "vectors" else export_dense(columns)]
