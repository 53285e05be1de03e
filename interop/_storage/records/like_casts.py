"""The casts that `like` makes. They may round a float, and change a value in no other way."""

from dataclasses import replace
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import STANDARD_DTYPES
from interop._base.errors import InteropError, InteropOverflowError
from interop._convert.casts import cast
from interop._core import Buffer, to
from interop._storage.failures import shown
from interop._storage.records.capture import canonical_entries
from interop._storage.records.tensors import DenseRecord, Record, SparseRecord, pieces, record_of


def _does_not_fit(value: Any, dtype: str) -> InteropError:
    return InteropOverflowError(
        f"The stored value {shown(value)} does not fit {dtype}, which like= has there.",
        "Give the template a dtype that holds it.",
    )


def _values(buffer: Buffer) -> Array:
    """In a dtype that NumPy compares. float32 holds each of the small floats exactly."""
    return (buffer if buffer.dtype in STANDARD_DTYPES else cast(buffer, "float32", None)).to_numpy()


def _require_fit(piece: Buffer, dtype: str) -> None:
    before = _values(piece)
    changed = (before.imag != 0) & ("complex" not in dtype)
    if "float" in dtype or "complex" in dtype:
        after = _values(cast(piece, dtype, None))
        changed |= (np.isinf(before) != np.isinf(after)) | (np.isnan(before) != np.isnan(after))
    else:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if before.dtype.kind in "fc":
            real = before.real.astype(np.float64)
            changed |= (real != np.trunc(real)) | (real < low) | (real >= float(high + 1))
        elif before.dtype.kind != "b":
            own = np.iinfo(before.dtype)
            changed |= (before < max(low, own.min)) | (before > min(high, own.max))
    if changed.any():
        raise _does_not_fit(before[changed].flat[0].item(), dtype)


def _checked_cast(buffer: Buffer, dtype: str) -> Buffer:
    for piece in pieces(buffer):
        _require_fit(piece, dtype)
    return cast(buffer, dtype, None)


def cast_record(record: Record, dtype: str) -> Record:
    """The values are checked when they are read."""
    if record.dtype == dtype:
        return record
    if not isinstance(record, DenseRecord):
        return _cast_sparse(record, dtype)
    return _cast_dense(record, dtype)


def _cast_sparse(record: SparseRecord, dtype: str) -> SparseRecord:
    def fetch() -> Buffer:
        _checked_cast(canonical_entries(record)[1].fetch(), dtype)  # repeated entries are summed later
        return _checked_cast(record.values.fetch(), dtype)

    return replace(record, values=DenseRecord(dtype, record.values.shape, fetch))


def _cast_dense(record: DenseRecord, dtype: str) -> DenseRecord:
    made = DenseRecord(dtype, record.shape, lambda: _checked_cast(record.fetch(), dtype), record.backend)
    made.tied = record.tied
    if fetch_box := record.fetch_box:
        made.fetch_box = lambda box: _checked_cast(fetch_box(box), dtype)
    return made


def number_record(number: Any, dtype: str) -> Record:
    """A Python number has no dtype, so it takes this one unless it is of a higher kind."""
    if isinstance(number, np.generic):
        return record_of(Buffer.from_numpy(np.array(number)))
    rank = 3 if "complex" in dtype else 2 if "float" in dtype else 1 if "int" in dtype else 0
    if (bool, int, float, complex).index(type(number)) > rank:
        return record_of(Buffer.from_numpy(to(number, "numpy")))

    def fetch() -> Buffer:
        if type(number) is int and number.bit_length() > 1023:
            raise _does_not_fit(float("inf"), dtype)
        is_long = type(number) is int and not -(2**63) <= number < 2**64
        made = _checked_cast(Buffer.from_numpy(np.array(float(number) if is_long else number)), dtype)
        if type(number) is int and _values(made).item() != number:  # a count must not be rounded
            raise _does_not_fit(number, dtype)
        return made

    return DenseRecord(dtype, (), fetch)
