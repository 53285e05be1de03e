"""Exports a sparse tensor's parts, and checks them, trusting nothing."""

import math

import numpy as np

from interop._base import memory
from interop._base.aliases import Array
from interop._base.errors import InteropTypeError, InteropValueError
from interop._convert.exported import Dense, export_dense
from interop._convert.neutral import layout_of
from interop._convert.sparse.layouts import is_structured, sparse_capabilities
from interop._convert.sparse.parts import Parts, axes_of, index_dtype_for, new_indices, rows_of
from interop._core import LoadedBackend, check_coo, check_csr, is_canonical
from interop._protocol.forms import Sparse

MAX_RANK = 64
MADE_SPARSE = "it is made sparse"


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


def read_parts(sparse: Sparse, target: LoadedBackend | None = None, wanted: str | None = None) -> Parts:
    """Scalar entries in COO or CSR, unless the tensor is canonical and already has the `wanted` layout."""
    given, form = sparse.indices, "vectors"
    if sparse.pointers is not None:
        given = sparse.pointers, given
    elif not isinstance(given, tuple):
        given, form = (given,), "entries_first" if sparse.transposed else "axes_first"
    shape, layout = tuple(map(int, sparse.shape)), layout_of(sparse)
    values, *indices = [
        Dense.quickly(part) or export_dense(part, None, target) for part in (sparse.values, *given)
    ]
    parts = Parts(shape, layout, values, indices, form, sparse.block)
    if not is_canonical(shape, layout, form, values, indices):
        parts = _checked(parts, sparse, target if layout == wanted and not sparse.assembled else None)
    parts.device = values.spec.device
    if sparse.assembled:
        parts.moved = "its format does not keep the values in one plain array"
    return parts


def _checked(parts: Parts, sparse: Sparse, keeper: LoadedBackend | None) -> Parts:
    """`keeper` is the target, if it wants the structure that the tensor has."""
    require_sparse_rank(parts.shape)
    if not all(0 <= extent < 2**63 for extent in parts.shape):
        raise invalid(f"its shape is {parts.shape}")
    arrays = parts.index_arrays()
    for place, array in enumerate(arrays):
        if array.dtype.kind not in "iu" and array.size:
            raise InteropTypeError(
                f"Sparse indices must be integers, and these are {array.dtype}.", "Cast them."
            )
        if array.dtype not in (np.int32, np.int64) or not array.flags.aligned:
            arrays[place] = array.astype(np.int64)
            parts.indices[place] = Dense.own(arrays[place])
    if parts.layout == "coo":
        return _checked_coo(parts)
    grid = _check_compressed(sparse, parts)
    if parts.layout == "csr" and len(parts.shape) == 2:
        return _checked_csr(parts)
    if keeper and is_structured(parts.layout, parts.shape) and _can_be_kept(parts, grid, keeper):
        return parts
    return _uncompress(sparse, parts, grid)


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


def _checked_coo(parts: Parts) -> Parts:
    shape, arrays, values_shape = parts.shape, parts.index_arrays(), parts.values.spec.shape
    if parts.form != "vectors" and arrays[0].ndim != 2:
        raise invalid(f"its indices have shape {arrays[0].shape}, not two dimensions")
    axes = axes_of(arrays, parts.form)
    if len(axes) > len(shape) or not values_shape or values_shape[1:] != shape[len(axes) :]:
        raise invalid(
            f"shape {shape} does not match {len(axes)} index axes with values of shape {values_shape}"
        )
    if any(axis.shape != values_shape[:1] for axis in axes):
        lengths = [axis.size for axis in axes]
        raise invalid(f"the lengths differ: there are {values_shape[0]} values, and indices number {lengths}")
    in_range, parts.canonical = check_coo(axes, shape) if axes else (True, values_shape[0] <= 1)
    if not in_range:
        _require_in_range(axes, shape)
    return parts if len(axes) == len(shape) else _spread_dense_axes(parts, axes)


def _spread_dense_axes(parts: Parts, axes: list[Array]) -> Parts:
    """Gives each element of a hybrid tensor's dense slices an entry of its own."""
    shape, values = parts.shape, parts.value_array()
    indices, spread = new_indices("vectors", len(shape), values.size, index_dtype_for(max(shape)))
    if values.size:
        outer = [axis.reshape(-1, *[1] * (values.ndim - 1)) for axis in axes]
        for out, source in zip(spread, [*outer, *np.indices(values.shape[1:], sparse=True)], strict=True):
            out.reshape(values.shape)[...] = source
    reason = None if values.flags.c_contiguous else "its dense slices are not contiguous"
    canonical = parts.canonical or not values.size
    return Parts(shape, "coo", export_dense(values.reshape(-1)), indices, canonical=canonical, moved=reason)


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


def _check_compressed(sparse: Sparse, parts: Parts) -> tuple[int, int]:
    """Checks all but the indices' range and order. Returns the rows and columns, counted in blocks."""
    shape, (pointers, minor) = parts.shape, parts.index_arrays()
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
    values_shape = parts.values.spec.shape
    if values_shape != (*minor.shape, *(sparse.block or ()), *dense):
        raise invalid(f"the lengths differ: indices have shape {minor.shape}, and values {values_shape}")
    stacked = minor.ndim == pointers.ndim
    _check_pointers(pointers, minor.shape[-1] if stacked else None, sparse.padded)
    if not stacked and sum(pointers[..., -1].ravel().tolist()) != len(minor):
        raise invalid(f"its row pointers (indptr) do not add up to the length of its indices, {len(minor)}")
    return grid


def _checked_csr(parts: Parts) -> Parts:
    pointers, columns = parts.index_arrays()
    if (used := pointers[-1]) < len(columns):
        columns, values = columns[:used], export_dense(parts.value_array()[:used])
        parts = Parts(parts.shape, "csr", values, [parts.indices[0], export_dense(columns)])
    in_range, parts.canonical = check_csr(pointers, columns, parts.shape[1])
    if not in_range:
        _require_in_range([columns], parts.shape, 1)
    return parts


def _can_be_kept(parts: Parts, grid: tuple[int, int], target: LoadedBackend) -> bool:
    """Whether a structured tensor is canonical, and has its batches as the target does."""
    pointers, minor = parts.index_arrays()
    counts = pointers[..., -1].astype(np.int64)
    if pointers.ndim != len(parts.shape) - 1 or counts.sum() != minor.size:  # it is hybrid, or padded
        return False
    if pointers.ndim > 1 and (sparse_capabilities(target).csr_batches == "end_to_end") != (minor.ndim == 1):
        return False
    # All batches are checked as one tall matrix.
    starts = (np.cumsum(counts) - counts.ravel()).reshape(*counts.shape, 1)
    tall = np.append(pointers[..., :-1] + starts, minor.size) if pointers.ndim > 1 else pointers
    return all(check_csr(tall, minor.reshape(-1), grid[parts.layout != "csc"]))


def _uncompress(sparse: Sparse, parts: Parts, grid: tuple[int, int]) -> Parts:
    """Turns batches, blocks, dense slices and compressed columns into COO."""
    pointers, minor = parts.index_arrays()
    stored = values = parts.value_array()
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
    axes = [export_dense(axis) for axis in (*batch, rows, columns)]
    spread = _checked_coo(Parts(parts.shape, "coo", export_dense(values), axes))
    if values.size and not np.may_share_memory(values, stored):
        spread.moved = "its values are padded or not contiguous"
    return spread


def parts_of_dense(tensor: Dense) -> Parts:
    values = tensor.on_host().to_numpy()
    # A broadcast is counted from one of its repeats, as it can stand for more cells than could be read.
    once = values[tuple(slice(None, None if stride else 1) for stride in values.strides)]
    count = int(np.count_nonzero(once)) * (values.size // max(once.size, 1))
    memory.require(count * (8 * values.ndim + values.itemsize), f"A sparse tensor of {count:,} entries")
    axes = np.nonzero(values if count else values[:0])
    indices, device = list(map(Dense.own, axes)), tensor.spec.device
    return Parts(values.shape, "coo", Dense.own(values[axes]), indices, moved=MADE_SPARSE, device=device)


def coordinates(sparse: Sparse) -> list[Array]:
    """Returns each stored entry's checked index on each axis of `sparse`, as one vector for each axis.

    It is for an adapter whose format is built on a simpler one.

    Raises:
        InteropError: The indices are invalid.

    Example:
        >>> matrix = Sparse((2, 3), np.ones(2), indices=np.array([2, 0]), pointers=np.array([0, 1, 2]))
        >>> [axis.tolist() for axis in coordinates(matrix)]
        [[0, 1], [2, 0]]
    """
    return read_parts(sparse).coordinates()
