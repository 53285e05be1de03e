"""Reads the columns of pandas, polars and PyArrow objects through those libraries' own calls."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import is_numeric


@dataclass
class Chunk:
    """Consecutive rows of a column."""

    values: Array
    missing: Array | None = None  # of the same shape; the values there are 0
    is_view: bool = True  # of the library's own memory


@dataclass
class Column:
    name: str  # as a message says it
    kind: str  # its dtype in the library's words
    chunks: list[Chunk] | None  # None if it is not numeric

    @cached_property
    def has_nulls(self) -> bool:
        return any(chunk.missing is not None for chunk in self.chunks or ())


@dataclass
class Table:
    columns: list[Column]
    height: int
    is_frame: bool  # or else it is one column, and has no axis for columns


def is_a(x: object, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(x, tuple(getattr(library, name) for name in names))


def _with_gaps(present: Chunk, gaps: Array) -> Chunk:
    """`present` has the rows where `gaps` is False."""
    if not gaps.any():
        return present
    shape = (len(gaps), *present.values.shape[1:])
    values, missing = np.zeros(shape, present.values.dtype), np.ones(shape, bool)
    values[~gaps], missing[~gaps] = present.values, False if present.missing is None else present.missing
    return Chunk(values, missing, is_view=False)


def _as_rows(flat: Chunk | None, *shape: int) -> Chunk | None:
    if flat is None:
        return None
    shape += flat.values.shape[1:]
    missing = None if flat.missing is None else flat.missing.reshape(shape)
    return Chunk(flat.values.reshape(shape), missing, flat.is_view)


def _arrow_chunk(array: Any) -> Chunk | None:
    types, kind = sys.modules["pyarrow"].types, array.type
    if types.is_dictionary(kind):
        decoded = _arrow_chunk(array.dictionary_decode())
        return decoded and replace(decoded, is_view=False)
    present = array.drop_null() if array.null_count else array
    if getattr(kind, "extension_name", "") == "arrow.fixed_shape_tensor":
        chunk = _as_rows(_arrow_chunk(present.storage.flatten()), len(present), *kind.shape)
        if chunk and kind.permutation:
            axes = [0, *(axis + 1 for axis in kind.permutation)]
            missing = None if chunk.missing is None else chunk.missing.transpose(axes)
            chunk = Chunk(chunk.values.transpose(axes), missing, chunk.is_view)
    elif types.is_fixed_size_list(kind):
        chunk = _as_rows(_arrow_chunk(present.flatten()), len(present), kind.list_size)
    elif types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        # Booleans are packed into bits.
        chunk = Chunk(present.to_numpy(zero_copy_only=False), is_view=not types.is_boolean(kind))
    else:
        return None
    if chunk and array.null_count:
        return _with_gaps(chunk, array.is_null().to_numpy(zero_copy_only=False))
    return chunk


def _arrow_chunks(column: Any) -> list[Chunk | None]:
    if not hasattr(column, "chunks"):
        return [_arrow_chunk(column)]
    return [_arrow_chunk(chunk) for chunk in column.chunks or [sys.modules["pyarrow"].array([], column.type)]]


def holds_numbers(kind: Any) -> bool:
    """Whether a polars dtype is one of NumPy's numbers."""
    return bool(kind.is_float() or (kind.is_integer() and "128" not in str(kind)))


def _polars_chunk(series: Any) -> Chunk | None:
    polars, kind = sys.modules["polars"], series.dtype
    present = series.drop_nulls() if series.null_count() else series
    if isinstance(kind, polars.Array):
        scalar = kind.inner
        while isinstance(scalar, polars.Array):
            scalar = scalar.inner
        flat = present.reshape((-1,)) if len(present) else polars.Series(dtype=scalar)
        chunk = _as_rows(_polars_chunk(flat), len(present), *kind.shape)
    elif holds_numbers(kind) or kind == polars.Boolean:
        chunk = Chunk(present.to_numpy(), is_view=kind != polars.Boolean)
    else:
        return None
    return _with_gaps(chunk, series.is_null().to_numpy()) if chunk and series.null_count() else chunk


def _polars_chunks(series: Any) -> list[Chunk | None]:
    return [_polars_chunk(chunk) for chunk in series.get_chunks() or [series]]


def _pandas_chunks(column: Any) -> list[Chunk | None]:
    pandas, kind = sys.modules["pandas"], column.dtype
    if isinstance(kind, pandas.ArrowDtype):
        return _arrow_chunks(getattr(column, "array", column).__arrow_array__())
    if isinstance(kind, np.dtype):  # where NaN is a value like any other
        return [Chunk(np.asarray(column)) if is_numeric(kind) else None]
    gaps = np.asarray(pandas.isna(column))
    stored = getattr(kind, "numpy_dtype", None)  # of a nullable dtype, whose values are one array
    values = np.asarray(column[~gaps] if gaps.any() else column, stored)
    return [_with_gaps(Chunk(values, is_view=stored is not None), gaps) if is_numeric(values.dtype) else None]


def _column(name: str, column: Any, read: Callable[[Any], list[Chunk | None]]) -> Column:
    chunks = read(column)
    kind = column.dtype if hasattr(column, "dtype") else column.type
    return Column(name, str(kind), None if None in chunks else [chunk for chunk in chunks if chunk])


def _frame(names: Any, columns: Any, height: int, read: Callable[[Any], list[Chunk | None]]) -> Table:
    pairs = zip(names, columns, strict=True)
    return Table([_column(f"The column {name!r}", column, read) for name, column in pairs], height, True)


def read_table(x: Any) -> Table | None:
    """None if `x` is not from one of these libraries."""
    if is_a(x, "pandas", "DataFrame"):
        columns = [column for _, column in x.items()]
        return _frame(x.columns, columns, len(x), _pandas_chunks)
    if is_a(x, "polars", "DataFrame"):
        return _frame(x.columns, x.get_columns(), len(x), _polars_chunks)
    if is_a(x, "pyarrow", "Table", "RecordBatch"):
        return _frame(x.schema.names, x.columns, len(x), _arrow_chunks)
    read: Callable[[Any], list[Chunk | None]]
    if is_a(x, "pandas", "Series", "Index") or is_a(x, "pandas.api.extensions", "ExtensionArray"):
        read = _pandas_chunks
    elif is_a(x, "polars", "Series"):
        read = _polars_chunks
    elif is_a(x, "pyarrow", "Array", "ChunkedArray"):
        read = _arrow_chunks
    else:
        return None
    name = getattr(x, "name", None)
    return Table(
        [_column("The column" if name in (None, "") else f"The column {name!r}", x, read)], len(x), False
    )
