"""Builds a target's sparse tensor, or a dense one, from checked entries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.devices import is_host
from interop._base.dtypes import name_of
from interop._base.errors import InteropBufferError
from interop._convert.casts import checked_cast_into
from interop._convert.dense import import_private, plan_dense
from interop._convert.exports import export_dense, host_array
from interop._convert.external import EXTERNAL
from interop._convert.outcome import Outcome, Step
from interop._convert.sources import source_of
from interop._convert.sparse.entries import Entries, as_own, new_array, new_axes
from interop._convert.sparse.order import canonicalize
from interop._core import Buffer, LoadedBackend, Request, allocate, expand_pointers
from interop._protocol.forms import Deferred, Sparse

_POINTER_BLOCK = 1 << 16


@dataclass(frozen=True)
class IndexForm:
    """How the target takes indices: the arrangement, and the dtypes wide enough, the preferred one first."""

    form: str
    dtypes: tuple[str, ...]

    def fits(self, *arrays: Array) -> bool:
        dtype = arrays[0].dtype
        return name_of(dtype) in self.dtypes and all(
            a.dtype == dtype and a.flags.c_contiguous for a in arrays
        )


def _export_part(part: Any, target: LoadedBackend | None = None) -> tuple[LoadedBackend, Buffer | Deferred]:
    source = source_of(part) or EXTERNAL
    return source, export_dense(part, source, target)


def is_contiguous(part: Any) -> bool:
    _, exported = _export_part(part)
    return isinstance(exported, Deferred) or exported.contiguous


def plan_part(
    part: Any, target: LoadedBackend, device: str, copy: bool | None, dtype: str | None = None
) -> Step:
    """The dense plan for one of a sparse tensor's arrays."""
    source, exported = _export_part(part, target)
    return plan_dense(part, source, exported, Request(target, dtype=dtype, device=device, copy=copy))


def _import_indices(array: Array, owned: bool, entries: Entries, request: Request, device: str) -> Any:
    part, copy = (as_own(array), None) if owned else (array, request.copy)
    _, original = entries.originals.get(id(array), (None, None))
    if original is not None and (isinstance(original, Buffer) or not is_host(device)):
        part = original
        copy = copy if is_contiguous(part) else True
    try:
        step = plan_part(part, request.target, device, copy)
    except InteropBufferError:
        # copy=False speaks of the values. Indices are shared if they can be.
        step = plan_part(part, request.target, device, None)
    return step.run()


def _retyped(array: Array, dtype: str) -> Array:
    out = new_array(array.shape, dtype)
    out[...] = array
    return out


def _fitting_indices(entries: Entries, wanted: IndexForm, layout: str) -> list[Array] | None:
    if (layout == "csr") != (entries.pointers is not None):
        return None
    if entries.pointers is not None:
        arrays = [entries.pointers, *entries.axes]
    elif wanted.form == "vectors":
        arrays = entries.axes
    elif entries.matrix is not None and entries.form == wanted.form:
        arrays = [entries.matrix]
    else:
        return None
    return arrays if wanted.fits(*arrays) else None


def kept_indices(entries: Entries, wanted: IndexForm, layout: str) -> list[Array] | None:
    """The source's own index arrays, if the target takes all of them as they are."""
    return None if entries.reindexed else _fitting_indices(entries, wanted, layout)


def _coo_indices(entries: Entries, wanted: IndexForm) -> tuple[list[Array], bool]:
    """The index matrix or vectors, and whether they are newly written."""
    if arrays := _fitting_indices(entries, wanted, "coo"):
        return arrays, False
    matrix, axes = new_axes(wanted.form, len(entries.shape), entries.count, wanted.dtypes[0])
    if entries.pointers is None:
        for out, axis in zip(axes, entries.axes, strict=True):
            out[:] = axis
    else:
        expand_pointers(entries.pointers, axes[0], entries.axes[0], axes[1])
    return axes if matrix is None else [matrix], True


def _csr_indices(entries: Entries, wanted: IndexForm) -> list[tuple[Array, bool]]:
    """The row pointers and the columns, each with whether it is newly written."""
    pointers, columns = entries.pointers, entries.axes[-1]
    # Only a source that is CSR already has a width to keep.
    keep_columns = wanted.fits(columns) and (
        pointers is not None or name_of(columns.dtype) == wanted.dtypes[0]
    )
    dtype = name_of(columns.dtype) if keep_columns else wanted.dtypes[0]
    written_columns = (columns, False) if keep_columns else (_retyped(columns, dtype), True)
    if pointers is not None:
        keep = wanted.fits(pointers, written_columns[0])
        return [(pointers, False) if keep else (_retyped(pointers, dtype), True), written_columns]
    rows, height = np.ascontiguousarray(entries.axes[0]), entries.shape[0]
    pointers = new_array((height + 1,), dtype)
    last = int(rows[-1]) if len(rows) else -1
    for start in range(0, last + 1, _POINTER_BLOCK):
        stop = min(start + _POINTER_BLOCK, last + 1)
        pointers[start:stop] = rows.searchsorted(np.arange(start, stop, dtype=rows.dtype))
    pointers[last + 1 :] = len(rows)
    return [(pointers, True), written_columns]


def write_sparse(entries: Entries, wanted: IndexForm, outcome: Outcome, request: Request) -> Tensor:
    target, device = request.target, outcome.device
    sorted_here = not entries.canonical
    if sorted_here:
        entries = canonicalize(entries, wanted.form, wanted.dtypes[0])
    stored, copy = entries.values, None if entries.rearranged else request.copy
    if not is_contiguous(stored):
        copy = True
    elif entries.rearranged and isinstance(stored, np.ndarray):
        stored = as_own(stored)
    values = plan_part(stored, target, device, copy, request.dtype).run()

    def imported(array: Array, written: bool) -> Any:
        return _import_indices(array, written or sorted_here, entries, request, device)

    if outcome.layout == "csr":
        pointers, columns = (imported(*part) for part in _csr_indices(entries, wanted))
        return target.adapter.import_sparse(Sparse(entries.shape, values, columns, pointers))
    arrays, written = _coo_indices(entries, wanted)
    parts = tuple(imported(array, written) for array in arrays)
    indices = parts if wanted.form == "vectors" else parts[0]
    sparse = Sparse(entries.shape, values, indices, transposed=wanted.form == "entries_first")
    return target.adapter.import_sparse(sparse)


def write_dense(entries: Entries, fill: Any, outcome: Outcome, target: LoadedBackend) -> Tensor:
    buffer = allocate(entries.shape, outcome.dtype, zeroed=True)
    if not entries.canonical:
        entries = canonicalize(entries, "vectors", "int64")
    dense, stored = buffer.to_numpy(), host_array(entries.values)

    def cast(values: Array) -> Array:
        out = np.empty(values.shape, dense.dtype)
        if outcome.narrowing:
            outcome.narrowing.cast_into(out, values)
        else:
            checked_cast_into(out, values)
        return out

    background = cast(np.array(fill if entries.count < dense.size else 0, stored.dtype))
    if any(background.tobytes()):
        dense[...] = background
    dense[tuple(entries.coordinates())] = cast(stored)
    if outcome.narrowing:
        outcome.narrowing.warn_if_rounding()
    return import_private(buffer, target, outcome.device)


def reason_to_share_nothing(
    values: Tensor, indices: list[Array] | None, outcome: Outcome, target: LoadedBackend
) -> str | None:
    """For values that could be shared, when either side rewrites its arrays in place.

    `indices` are the source's own arrays, if the target takes them as they are.
    """
    if indices is None or any(plan_part(part, target, outcome.device, None).reason for part in indices):
        return "its indices cannot be shared, and values alone could be reordered under them"
    parts = [Buffer.from_numpy(part) for part in (host_array(values), *indices)]
    return risk_of_compaction(parts, outcome.layout, target)


def risk_of_compaction(parts: list[Buffer], layout: str, target: LoadedBackend) -> str | None:
    """For the values and indices, in that order, when all of them could be shared."""
    held = target.capabilities.sparse
    if held and held.compacts_in_place and any(part.readonly for part in parts):
        return "its memory is read-only, and the result's own methods write to it"
    if layout == "coo":
        return None
    values: Any = parts[0].to_numpy()
    if layout == "bsr":  # which drops only the blocks that are all zeros
        values = values.any((-2, -1))
    if not values.all():
        return "it stores zeros, and removing them on one side would leave the other with stale entries"
    return None
