"""Checks an exported sparse tensor, trusting nothing, and reduces it to scalar entries."""

import math
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.devices import is_host
from interop._base.errors import InteropTypeError, InteropValueError
from interop._convert.exports import host_array
from interop._convert.sources import describe_part
from interop._convert.sparse.entries import Entries, index_dtype_for, new_axes, rows_of
from interop._core import Buffer, check_coo, check_csr
from interop._protocol.forms import Sparse

MAX_RANK = 64


def invalid(problem: str) -> InteropValueError:
    return InteropValueError(
        f"The sparse tensor is invalid: {problem}.", "Rebuild it with consistent indices."
    )


def require_sparse_rank(shape: tuple[int, ...]) -> None:
    if not 1 <= len(shape) <= MAX_RANK:
        raise InteropValueError(
            f"A sparse tensor needs a rank from 1 to {MAX_RANK}, and this one has shape {shape}.",
            "Reshape it, or keep it dense.",
        )


def require_zero_fill(sparse: Sparse) -> None:
    if sparse.fill != 0:
        raise InteropValueError(
            f"The sparse array's fill value is {sparse.fill}, and in other forms an absent entry is 0.",
            'Subtract it first, or convert it with layout="dense".',
            plain_remedy="Subtract it first, or make the array dense.",
        )


def read_entries(sparse: Sparse) -> Entries:
    shape = tuple(map(int, sparse.shape))
    require_sparse_rank(shape)
    if not all(0 <= extent < 2**63 for extent in shape):
        raise invalid(f"its shape is {shape}")
    originals: dict[int, tuple[Array, Any]] = {}
    converted: list[Array] = []

    def read_indices(given: Any) -> Array:
        host = host_array(given)
        if host.dtype.kind not in "iu" and host.size:
            raise InteropTypeError(
                f"Sparse indices must be integers, and these are {host.dtype}.", "Cast them."
            )
        if host.dtype not in (np.int32, np.int64) or not host.flags.aligned:
            converted.append(host.astype(np.int64))
            return converted[-1]
        if isinstance(given, Buffer) or not (
            isinstance(given, np.ndarray) or is_host(describe_part(given).device)
        ):
            originals[id(host)] = host, given
        return host

    if sparse.pointers is not None:
        entries = _read_compressed(sparse, shape, read_indices(sparse.pointers), read_indices(sparse.indices))
    elif isinstance(sparse.indices, tuple):
        entries = _read_coo(shape, [read_indices(axis) for axis in sparse.indices], sparse.values)
    else:
        entries = _read_matrix(sparse, shape, read_indices(sparse.indices))
    entries.originals = originals
    entries.reindexed |= bool(converted)
    if sparse.assembled:
        entries.rearranged = "its format does not keep the values in one plain array"
    return entries


def _read_matrix(sparse: Sparse, shape: tuple[int, ...], matrix: Array) -> Entries:
    if matrix.ndim != 2:
        raise invalid(f"its indices have shape {matrix.shape}, not two dimensions")
    axes = list(matrix.T if sparse.transposed else matrix)
    entries = _read_coo(shape, axes, sparse.values)
    if len(axes) == len(shape):
        entries.matrix, entries.form = matrix, "entries_first" if sparse.transposed else "axes_first"
    return entries


def _require_in_range(axes: list[Array], shape: tuple[int, ...], first_axis: int = 0) -> None:
    """Finds the culprit, once a kernel has said that there is one."""
    for number, (axis, extent) in enumerate(zip(axes, shape[first_axis:], strict=False), first_axis):
        outside = np.flatnonzero((axis < 0) | (axis >= extent))
        if outside.size:
            index = axis[outside[0]]
            raise invalid(
                f"entry {outside[0]} has {'negative ' if index < 0 else ''}index {index} on axis {number}, "
                f"out of range for shape {shape}"
            )


def _read_coo(shape: tuple[int, ...], axes: list[Array], values: Any) -> Entries:
    values_shape = describe_part(values).shape
    if len(axes) > len(shape) or not values_shape or values_shape[1:] != shape[len(axes) :]:
        raise invalid(
            f"shape {shape} does not match {len(axes)} index axes with values of shape {values_shape}"
        )
    if any(axis.shape != values_shape[:1] for axis in axes):
        lengths = [axis.size for axis in axes]
        raise invalid(f"the lengths differ: there are {values_shape[0]} values, and indices number {lengths}")
    in_range, canonical = check_coo(axes, shape) if axes else (True, values_shape[0] <= 1)
    if not in_range:
        _require_in_range(axes, shape)
    if len(axes) == len(shape):
        return Entries(shape, values, axes, canonical)
    return _spread_dense_axes(shape, axes, host_array(values), canonical)


def _spread_dense_axes(shape: tuple[int, ...], axes: list[Array], values: Array, canonical: bool) -> Entries:
    """Gives each element of a hybrid tensor's dense slices an entry of its own."""
    _, spread = new_axes("vectors", len(shape), values.size, index_dtype_for(max(shape)))
    if values.size:
        outer = [axis.reshape(-1, *[1] * (values.ndim - 1)) for axis in axes]
        for out, source in zip(spread, [*outer, *np.indices(values.shape[1:], sparse=True)], strict=True):
            out.reshape(values.shape)[...] = source
    reason = None if values.flags.c_contiguous else "its dense slices are not contiguous"
    canonical = canonical or not values.size
    return Entries(shape, values.reshape(-1), spread, canonical, rearranged=reason, reindexed=True)


def _check_pointers(pointers: Array, stored: int | None, padded: bool) -> None:
    """`stored` is the room for entries in each batch, if batches have the same."""
    if (pointers[..., 0] != 0).any():
        raise invalid(f"its row pointers (indptr) start at {pointers[..., 0].tolist()}, not 0")
    if (pointers[..., 1:] < pointers[..., :-1]).any():
        raise invalid("its row pointers (indptr) decrease")
    ends = pointers[..., -1]
    if stored is not None and ((ends > stored) if padded else (ends != stored)).any():
        raise invalid(
            f"its row pointers (indptr) end at {ends.max()}, but the length of its indices is {stored}"
        )


def check_compressed(
    sparse: Sparse, shape: tuple[int, ...], pointers: Array, minor: Array
) -> tuple[int, int]:
    """Checks all but the indices' range and order. Returns the rows and columns, counted in blocks."""
    batch_rank, block = pointers.ndim - 1, sparse.block or (1, 1)
    if not 0 <= batch_rank <= len(shape) - 2 or minor.ndim not in (1, pointers.ndim):
        raise invalid(f"shape {shape} does not match row pointers {pointers.shape} and indices {minor.shape}")
    batch, matrix, dense = shape[:batch_rank], shape[batch_rank:][:2], shape[batch_rank + 2 :]
    if min(block) < 1 or matrix[0] % block[0] or matrix[1] % block[1]:
        raise invalid(f"blocks of {block} do not tile shape {shape}")
    grid = (matrix[0] // block[0], matrix[1] // block[1])
    expected = (*batch, grid[sparse.transposed] + 1)
    if pointers.shape != expected:
        raise invalid(f"its row pointers (indptr) have shape {pointers.shape}, and {shape} needs {expected}")
    values_shape = describe_part(sparse.values).shape
    if values_shape != (*minor.shape, *(sparse.block or ()), *dense):
        raise invalid(f"the lengths differ: indices have shape {minor.shape}, and values {values_shape}")
    stacked = minor.ndim == pointers.ndim
    _check_pointers(pointers, minor.shape[-1] if stacked else None, sparse.padded)
    if not stacked and sum(pointers[..., -1].ravel().tolist()) != len(minor):
        raise invalid(f"its row pointers (indptr) do not add up to the length of its indices, {len(minor)}")
    return grid


def _read_compressed(sparse: Sparse, shape: tuple[int, ...], pointers: Array, minor: Array) -> Entries:
    grid = check_compressed(sparse, shape, pointers, minor)
    if len(shape) != 2 or sparse.block or sparse.transposed:
        return _uncompress(sparse, shape, pointers, minor, grid)
    values = sparse.values
    if pointers[-1] < len(minor):
        minor, values = minor[: pointers[-1]], host_array(values)[: pointers[-1]]
    in_range, canonical = check_csr(pointers, minor, shape[1])
    if not in_range:
        _require_in_range([minor], shape, 1)
    return Entries(shape, values, [minor], canonical, pointers)


def _uncompress(
    sparse: Sparse, shape: tuple[int, ...], pointers: Array, minor: Array, grid: tuple[int, int]
) -> Entries:
    """Turns batches, blocks, dense slices and compressed columns into COO."""
    stored = values = host_array(sparse.values)
    if minor.ndim == pointers.ndim and (pointers[..., -1] < minor.shape[-1]).any():
        used = np.arange(minor.shape[-1]) < pointers[..., -1:]
        minor, values = minor[used], values[used]
    values, minor = values.reshape(minor.size, *values.shape[minor.ndim :]), minor.reshape(-1)
    lengths = np.diff(pointers, axis=-1)
    major = rows_of(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))
    *batch, major = np.unravel_index(major, lengths.shape) if major.size else [major] * lengths.ndim
    rows, columns = (minor, major) if sparse.transposed else (major, minor)
    if sparse.block:
        # Checked before scaling, which could wrap an index back into range.
        _require_in_range([rows, columns], grid)
        cells = (minor.size, *sparse.block)
        offsets = np.indices(sparse.block, sparse=True)
        rows, columns = (
            np.broadcast_to(axis.astype(np.int64)[:, None, None] * size + offset, cells).ravel()
            for axis, size, offset in zip((rows, columns), sparse.block, offsets, strict=True)
        )
        batch = [np.repeat(axis, math.prod(sparse.block)) for axis in batch]
        values = values.reshape(math.prod(cells), *values.shape[3:])
    entries = _read_coo(shape, [*batch, rows, columns], values)
    if values.size and not np.may_share_memory(values, stored):
        entries.rearranged = "its values are padded or not contiguous"
    return entries


def count_entries(values: Array) -> int:
    """A broadcast is counted from one of its repeats, as it can stand for more cells than could be read."""
    once = values[tuple(slice(None, None if stride else 1) for stride in values.strides)]
    return int(np.count_nonzero(once)) * (values.size // max(once.size, 1))


def entries_of_dense(values: Array, count: int) -> Entries:
    axes = list(np.nonzero(values if count else values[:0]))
    return Entries(values.shape, values[tuple(axes)], axes, True, rearranged="it is made sparse")


def coordinates(sparse: Sparse) -> list[Array]:
    """Each stored entry's checked index on each axis, for adapters whose format is built on a simpler one."""
    return read_entries(sparse).coordinates()
