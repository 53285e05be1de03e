"""SciPy's sparse matrices, from the arrays that its .npz files and its pickles hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._core import Buffer
from interop._storage.failures import corrupt, shown
from interop._storage.limits import read_extents
from interop._storage.records.capture import stacked
from interop._storage.records.tensors import DenseRecord, SparseRecord, record_of

INDEX_ARRAYS = {
    **{layout: {"indices", "indptr"} for layout in ("csr", "csc", "bsr")},
    "dia": {"offsets"},
    "coo": {"row", "col"},
}


def _values(record: DenseRecord) -> Array:
    return record.fetch().to_numpy()


def read_matrix(layout: str, parts: dict[str, Any]) -> SparseRecord:
    for name, part in parts.items():
        kinds = ("",) if name in ("data", "_is_array") else ("int", "uint")
        if not (isinstance(part, DenseRecord) and part.dtype.startswith(kinds)):
            raise corrupt(f"the sparse matrix's {name} has the dtype {getattr(part, 'dtype', 'object')}")
    if len(parts["shape"].shape) != 1 or parts["shape"].nbytes > 512:
        raise corrupt("the sparse matrix's shape is not a short vector")
    shape, data = read_extents(_values(parts["shape"]).tolist(), "the sparse shape"), parts["data"]
    if layout == "dia":
        return _read_diagonals(shape, _values(data), _values(parts["offsets"]))
    if layout == "coo":
        indices = parts.get("coords") or _joined([parts["row"], parts["col"]], len(shape))
        return SparseRecord(shape, layout, data, indices, backend="numpy")
    if layout == "bsr" and len(data.shape) != 3:
        raise corrupt(f"the BSR matrix's data has shape {data.shape}")
    if len(shape) == 1:
        columns = _values(parts["indices"])
        if columns.ndim != 1 or _values(parts["indptr"]).tolist() != [0, len(columns)]:
            raise corrupt("the sparse vector's row pointers (indptr) miss its entries")
        return SparseRecord(shape, layout, data, stacked([columns]), backend="numpy")
    block = data.shape[1:] if layout == "bsr" else None
    return SparseRecord(
        shape, layout, data, parts["indices"], parts["indptr"], layout == "csc", block, "numpy"
    )


def _joined(vectors: Sequence[DenseRecord], rank: int) -> DenseRecord:
    shapes = [vector.shape for vector in vectors]
    if len(set(shapes)) != 1 or len(shapes[0]) != 1 or not all("int" in vector.dtype for vector in vectors):
        raise corrupt(
            f"the sparse matrix's coordinates, of shapes {shown(shapes)}, are not alike or not integers"
        )
    axes = vectors[-1:] if rank == 1 else vectors
    dtype = "int32" if all(vector.dtype == "int32" for vector in vectors) else "int64"

    def fetch() -> Buffer:
        return stacked([_values(axis).astype(dtype, copy=False) for axis in axes]).fetch()

    return DenseRecord(dtype, (len(axes), *shapes[0]), fetch)


def _read_diagonals(shape: tuple[int, ...], data: Array, offsets: Array) -> SparseRecord:
    """Read at once, as only the values tell which cells are entries."""
    if len(shape) != 2 or data.ndim != 2 or offsets.shape != data.shape[:1]:
        raise corrupt("the DIA matrix's shape, offsets and data do not match")
    diagonal, column = np.nonzero(data[:, : shape[1]])
    row = column - offsets.astype(np.int64)[diagonal]
    kept = np.flatnonzero((row >= 0) & (row < shape[0]))
    values = record_of(Buffer.from_numpy(data[diagonal[kept], column[kept]]))
    return SparseRecord(shape, "dia", values, stacked([row[kept], column[kept]]), backend="numpy")


def pickled_matrix(layout: str, state: dict[str, Any]) -> SparseRecord:
    extents = read_extents(
        [int(extent) for extent in state.get("_shape") or state["shape"]], "the sparse shape"
    )
    parts = {"shape": record_of(Buffer.from_numpy(np.array(extents, np.int64))), "data": state["data"]}
    if "coords" in state:
        return read_matrix(layout, parts | {"coords": _joined(state["coords"], len(extents))})
    return read_matrix(layout, parts | {name: state[name] for name in INDEX_ARRAYS[layout]})
