"""PyData sparse. Its tensors are all sparse, and made of NumPy arrays."""

import math
from typing import Any

import numpy as np
import sparse as pydata

from interop.backend import (
    STANDARD_DTYPES,
    Backend,
    Buffer,
    Capabilities,
    Deferred,
    Sparse,
    SparseCapabilities,
    Spec,
    Streams,
    Tensor,
    coordinates,
)

_DTYPES = STANDARD_DTYPES - {"float16"}  # Numba, which runs its kernels, has no float16


class Adapter(Backend):
    name = "sparse"
    aliases = ("pydata", "pydata-sparse", "pydata_sparse")
    types = (pydata.SparseArray,)
    capabilities = Capabilities(
        dtypes=_DTYPES,
        memory="flagged",
        dense=False,
        sparse=SparseCapabilities(
            dtypes=_DTYPES,
            index_form="axes_first",
            csr_index_dtypes=("int32", "int64"),
            max_elements=2**63 - 1,
            more_layouts=frozenset({"csc"}),
        ),
    )

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse:
        shape, fill = tuple(x.shape), x.fill_value
        if isinstance(x, pydata.COO):
            return Sparse(shape, x.data, x.coords, fill=fill)
        if isinstance(x, pydata.DOK):
            keys = np.array(list(x.data), np.int64).reshape(len(x.data), len(shape))
            values = np.array(list(x.data.values()), x.dtype)
            return Sparse(shape, values, keys, transposed=True, assembled=True, fill=fill)
        if len(shape) < 2:
            return Sparse(shape, x.data, (x.indices,), fill=fill)
        if len(shape) == 2:
            by_column = bool(x.compressed_axes[0])  # PyData may hold the axis as a NumPy integer
            return Sparse(shape, x.data, x.indices, x.indptr, transposed=by_column, fill=fill)
        return Sparse(shape, x.data, _unfold(x, shape), fill=fill)

    def import_dense(self, buffer: Buffer) -> Tensor:
        return buffer.to_numpy()

    def describe(self, x: Tensor) -> Spec:
        layout = "coo" if isinstance(x, pydata.COO) else "dok" if isinstance(x, pydata.DOK) else "gcxs"
        if layout == "gcxs" and x.ndim == 2:
            layout = "csc" if x.compressed_axes[0] else "csr"
        return Spec(self.name, x.dtype.name, tuple(map(int, x.shape)), "cpu", layout)

    def import_sparse(self, sparse: Sparse) -> Tensor:
        if sparse.pointers is None:
            return pydata.COO(sparse.indices, sparse.values, sparse.shape, has_duplicates=False, sorted=True)
        return pydata.GCXS(
            (sparse.values, sparse.indices, sparse.pointers),
            sparse.shape,
            compressed_axes=(int(sparse.transposed),),
        )

    def is_finished(self, x: Tensor) -> bool:
        return self.describe(x).layout in ("coo", "csr")


def _unfold(x: Tensor, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """GCXS is a CSR matrix whose rows number the compressed axes' cells, and whose columns the others'."""
    row_axes = list(x.compressed_axes)
    column_axes = [axis for axis in range(len(shape)) if axis not in row_axes]
    row_shape, column_shape = ([shape[axis] for axis in axes] for axes in (row_axes, column_axes))
    matrix = Sparse((math.prod(row_shape), math.prod(column_shape)), x.data, x.indices, x.indptr)
    rows, columns = coordinates(matrix)
    if not len(rows):
        return (rows,) * len(shape)
    found = (*np.unravel_index(rows, row_shape), *np.unravel_index(columns, column_shape))
    return tuple(found[position] for position in np.argsort(row_axes + column_axes))
