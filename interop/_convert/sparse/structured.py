"""Arranges scalar entries as CSC, BSR or batched CSR."""

import math

import numpy as np

from interop._base import memory
from interop._base.aliases import Array
from interop._base.errors import InteropValueError
from interop._convert.exported import Dense, export_dense
from interop._convert.sparse.layouts import sparse_capabilities
from interop._convert.sparse.order import in_order
from interop._convert.sparse.parts import Parts
from interop._core import LoadedBackend, allocate

# New values, the pointers and the minor indices.
Compressed = tuple[Array, Array, Array]


def structured(parts: Parts, layout: str, block: tuple[int, int] | None, target: LoadedBackend) -> Parts:
    """New arrays in that layout. A source that has no blocks gets blocks of one element."""
    shape, block = parts.shape, (block or (1, 1)) if layout == "bsr" else None
    extents = shape[1:] if layout == "csc" else shape[:-1]
    memory.require(16 * math.prod(n + 1 for n in extents), f"A {layout.upper()} tensor of shape {shape}")
    if layout == "csc":
        values, *indices = _by_column(parts)
    else:
        values, *indices = (
            _in_blocks(in_order(parts), block) if block else _in_batches(in_order(parts), target)
        )
    moved = reason_to_arrange(layout)
    return Parts(shape, layout, Dense.own(values), list(map(export_dense, indices)), block=block, moved=moved)


def reason_to_arrange(layout: str) -> str:
    return f"its entries have to be arranged as {layout.upper()}"


def _pointers(majors: Array, height: int) -> Array:
    return np.concatenate([[0], np.cumsum(np.bincount(majors, minlength=height))])


def _by_column(parts: Parts) -> Compressed:
    axes = list(map(export_dense, parts.coordinates()[::-1]))
    transposed = in_order(Parts(parts.shape[::-1], "coo", parts.values, axes, canonical=not parts.count))
    columns, rows = transposed.coordinates()
    return transposed.value_array(), _pointers(columns, parts.shape[1]), rows


def _in_blocks(parts: Parts, block: tuple[int, int]) -> Compressed:
    (rows, columns), values = parts.coordinates(), parts.value_array()
    cells = np.stack([rows // block[0], columns // block[1]])
    (block_rows, block_columns), places = np.unique(cells, axis=1, return_inverse=True)
    blocks = allocate((len(block_rows), *block), values.dtype.name, zeroed=True).to_numpy()
    blocks[places.ravel(), rows % block[0], columns % block[1]] = values
    return blocks, _pointers(block_rows, parts.shape[0] // block[0]), block_columns


def _in_batches(parts: Parts, target: LoadedBackend) -> Compressed:
    (*outer, rows, columns), values = parts.coordinates(), parts.value_array()
    *batch, height, width = parts.shape
    number = math.prod(batch)
    owners = np.ravel_multi_index(outer, batch) if len(rows) else np.zeros(0, np.int64)
    lengths = np.bincount(owners * (height + 1) + rows + 1, minlength=number * (height + 1))
    pointers = lengths.reshape(*batch, height + 1).cumsum(axis=-1)
    style, counts = sparse_capabilities(target).csr_batches, pointers[..., -1].ravel()
    if style == "end_to_end":
        return values.copy(), pointers, columns
    most = int(counts.max(initial=0))
    if style == "equal" and (counts != most).any():
        raise InteropValueError(
            f"{target.name}'s batched CSR needs as many entries in every batch, and these have from "
            f"{counts.min()} to {most}.",
            'Use layout="coo".',
        )
    used = (np.arange(most) < counts[:, None]).reshape(*batch, most)
    padded_values = allocate(used.shape, values.dtype.name, zeroed=True).to_numpy()
    padded_columns = np.full(used.shape, width)
    padded_values[used], padded_columns[used] = values, columns
    return padded_values, pointers, padded_columns
