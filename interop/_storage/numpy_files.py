"""NumPy's .npy and .npz, and SciPy's sparse .npz."""

import contextlib
import io
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import format as npy

from interop._core import Buffer
from interop._dtypes import ALL_DTYPES, unsupported
from interop._errors import InteropError, InteropTypeError, summary
from interop._storage.archives import Archive
from interop._storage.capture import stacked
from interop._storage.errors import corrupt, shown
from interop._storage.limits import read_extents
from interop._storage.records import Array, DenseRecord, SparseRecord, record_of, typed
from interop._storage.sources import Source

_MAX_HEADER = 10_000  # NumPy's own limit
_HEAD_BYTES = _MAX_HEADER + 12
_USUAL_HEADER = re.compile(
    rb"{'descr': '[<>|][biufcSU]\d+', 'fortran_order': (True|False), 'shape': \([\d, ]*\), } *\n"
)
_SCIPY_MEMBERS = {
    **{layout: {"indices", "indptr"} for layout in ("csr", "csc", "bsr")},
    "dia": {"offsets"},
    "coo": {"row", "col"},
}


def array_record(
    dtype: np.dtype[Any], shape: tuple[int, ...], by_column: bool, size: int, take: Callable[[], Array]
) -> DenseRecord | Array:
    """An array of `size` bytes. One that is not numeric is read now, and passes through as in `to`."""
    if dtype.hasobject:
        raise InteropTypeError(
            "It holds an array of Python objects, which only an unrestricted pickle can restore. If you "
            "trust it, read it with numpy.load(allow_pickle=True), and save numeric arrays."
        )
    if dtype.name.startswith("void") and dtype.names is None:
        raise InteropTypeError(
            f"It holds an array of dtype {dtype.name}, which is how .npy records bfloat16 and float8: the "
            "real dtype is lost. Read it with numpy.load, .view() it as that dtype, and use interop.save."
        )
    if math.prod(shape) * dtype.itemsize != size:
        raise corrupt(f"a {dtype.name} array of shape {shape} does not have the size of its {size:,} bytes")
    if dtype.name not in ALL_DTYPES:
        return np.ndarray(shape, dtype, take(), order="F" if by_column else "C")
    strides = tuple(dtype.itemsize * math.prod(shape[:axis]) for axis in range(len(shape)))

    def fetch() -> Buffer:
        return typed(
            take(), dtype.name, shape, strides if by_column else None, big_endian=dtype.byteorder == ">"
        )

    return DenseRecord(dtype.name, shape, fetch, "numpy")


def _read_array(head: bytes, size: int, take_from: Callable[[int], Array]) -> DenseRecord | Array:
    stream = io.BytesIO(head)
    try:
        major, _ = npy.read_magic(stream)
        read_header = {
            1: npy.read_array_header_1_0,
            2: npy.read_array_header_2_0,
            3: npy.read_array_header_2_0,
        }
        # Other headers can cause warnings. Filtering those is not thread-safe, so it is not done for all.
        begin = 10 if major == 1 else 12
        is_usual = _USUAL_HEADER.fullmatch(head, begin, begin + int.from_bytes(head[8:begin], "little"))
        with contextlib.nullcontext() if is_usual else warnings.catch_warnings(action="ignore"):
            shape, by_column, dtype = read_header[major](stream, _MAX_HEADER)
    except Exception as error:
        raise corrupt(f"its .npy header is invalid ({summary(error)})") from error
    if major == 3 and dtype.names:
        raise unsupported(dtype.name)  # its field names are in an encoding that no public reader takes
    start = stream.tell()
    return array_record(
        dtype, read_extents(shape, "a shape"), by_column, size - start, lambda: take_from(start)
    )


def read_npy(source: Source) -> DenseRecord:
    head = source.peek(0, _HEAD_BYTES)
    array = _read_array(head, source.size, lambda start: source.take(start, source.size - start))
    if not isinstance(array, DenseRecord):
        raise unsupported(array.dtype.name)
    return array


def is_npz(archive: Archive) -> bool:
    return all(name.endswith(".npy") for name in archive.members)


def _read_member(archive: Archive, name: str) -> DenseRecord | Array:
    try:
        return _read_array(
            archive.head(name, _HEAD_BYTES), archive.size(name), lambda at: archive.take(name, at)
        )
    except InteropError as error:
        error.args = (f"In {shown(name)}: {error}",)
        raise


def read_npz(archive: Archive) -> Any:
    arrays = {name.removesuffix(".npy"): _read_member(archive, name) for name in archive.members}
    mark = arrays.get("format")
    if isinstance(mark, np.ndarray) and mark.shape == () and mark.dtype.kind in "SU":
        layout = mark.item().decode("latin-1") if mark.dtype.kind == "S" else mark.item()
        parts = set(arrays) - {"format", "shape", "data", "_is_array"}
        known = [_SCIPY_MEMBERS.get(layout), {"coords"} if layout == "coo" else None]
        if {"shape", "data"} <= set(arrays) and parts in known:
            return _read_scipy(layout, {name: part for name, part in arrays.items() if name != "format"})
    return arrays


def _values(record: DenseRecord) -> Array:
    return record.fetch().to_numpy()


def _read_scipy(layout: str, parts: dict[str, Any]) -> SparseRecord:
    for name, part in parts.items():
        kinds = ("",) if name in ("data", "_is_array") else ("int", "uint")
        if not (isinstance(part, DenseRecord) and part.dtype.startswith(kinds)):
            raise corrupt(f"the sparse matrix's {name} has the dtype {part.dtype}")
    if len(parts["shape"].shape) != 1 or parts["shape"].nbytes > 512:
        raise corrupt("the sparse matrix's shape is not a short vector")
    shape, data = read_extents(_values(parts["shape"]).tolist(), "the sparse shape"), parts["data"]
    if layout == "dia":
        return _read_diagonals(shape, _values(data), _values(parts["offsets"]))
    if layout == "coo":
        indices = parts.get("coords") or _joined(parts["row"], parts["col"], len(shape))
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


def _joined(rows: DenseRecord, columns: DenseRecord, rank: int) -> DenseRecord:
    if rows.shape != columns.shape or len(rows.shape) != 1:
        raise corrupt(
            f"the sparse matrix has rows of shape {rows.shape} and columns of shape {columns.shape}"
        )
    axes = [columns] if rank == 1 else [rows, columns]
    dtype = "int32" if rows.dtype == columns.dtype == "int32" else "int64"

    def fetch() -> Buffer:
        return stacked([_values(axis).astype(dtype, copy=False) for axis in axes]).fetch()

    return DenseRecord(dtype, (len(axes), *rows.shape), fetch)


def _read_diagonals(shape: tuple[int, ...], data: Array, offsets: Array) -> SparseRecord:
    """Read at once, as only the values tell which cells are entries."""
    if len(shape) != 2 or data.ndim != 2 or offsets.shape != data.shape[:1]:
        raise corrupt("the DIA matrix's shape, offsets and data do not match")
    diagonal, column = np.nonzero(data[:, : shape[1]])
    row = column - offsets.astype(np.int64)[diagonal]
    kept = np.flatnonzero((row >= 0) & (row < shape[0]))
    values = record_of(Buffer.from_numpy(data[diagonal[kept], column[kept]]))
    return SparseRecord(shape, "dia", values, stacked([row[kept], column[kept]]), backend="numpy")
