"""Makes one tensor of a table's columns, by one rule for nulls and for mixed dtypes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import to_numpy
from interop._base.errors import InteropTypeError, InteropValueError
from interop._base.spec import Spec
from interop._convert.buffers import as_own
from interop._convert.casts import cast_into
from interop._convert.integers import require_integers
from interop._convert.provisional import provisional
from interop._core import Buffer, allocate
from interop._integrations.tables.columns import Chunk, Column, Table, read_table
from interop._protocol.forms import Deferred


def _chunks(table: Table) -> Iterator[tuple[Column, Chunk]]:
    for column in table.columns:
        if column.chunks is None:
            raise InteropTypeError(
                f"{column.name} has the dtype {column.kind}, which is not numeric or has no fixed shape.",
                "Convert it apart from the other columns, as in a dict of them."
                if "list" in column.kind.lower()
                else "Leave it out, or encode it as numbers first.",
            )
        yield from ((column, chunk) for chunk in column.chunks)


def _width(chunk: Chunk) -> int:
    return math.prod(chunk.values.shape[1:])


def _shape(table: Table) -> tuple[int, ...]:
    """In a frame, the items of a list column stand side by side with the other columns."""
    firsts = [column.chunks[0] for column in table.columns if column.chunks]
    return (
        (table.height, sum(map(_width, firsts)))
        if table.is_frame
        else (table.height, *firsts[0].values.shape[1:])
    )


def _default_dtype(chunks: list[Chunk]) -> str:
    dtype = np.result_type(*{chunk.values.dtype for chunk in chunks} or [np.float64])
    has_nulls = any(chunk.missing is not None for chunk in chunks)
    return "float64" if has_nulls and dtype.kind in "iu" else dtype.name


def _first_rounded(integers: Array, dtype: str) -> int | None:
    floats, back = np.empty(integers.shape, to_numpy(dtype)), np.empty_like(integers)
    cast_into(floats, integers)
    cast_into(back, floats)
    # A float past the integers' range can be cast back to the very integer that was rounded up to it.
    beyond = ~(abs(floats.real.astype(np.float64)) < float(np.iinfo(integers.dtype).max + 1)) & (integers > 0)
    changed = integers[(back != integers) | beyond]
    return int(changed[0]) if changed.size else None


def _require_exact(column: Column, chunk: Chunk, dtype: str, was_asked_for: bool) -> None:
    has_nulls = column.has_nulls
    is_floating = "float" in dtype or "complex" in dtype
    if has_nulls and not is_floating:
        raise InteropValueError(
            f"{column.name} has nulls, which {dtype} cannot hold.",
            "Fill or drop them first, or pass a floating dtype= to get NaN for them.",
            plain_remedy="Fill or drop them first, or cast the column to floats.",
        )
    is_guarded = is_floating and chunk.values.dtype.kind in "iu" and (has_nulls or not was_asked_for)
    if is_guarded and (integer := _first_rounded(chunk.values, dtype)) is not None:
        cause = "its nulls need" if has_nulls else "the other columns need"
        raise InteropValueError(
            f"{column.name} holds {integer}, which would be rounded in the {dtype} that {cause}.",
            "Fill or drop the nulls first." if has_nulls else "Convert it apart, or cast it to floats first.",
        )


def require_castable(table: Table, dtype: str) -> None:
    """For a dtype that has no NaN. pandas marks a blank as NaN, so that is no True either."""
    for column, chunk in _chunks(table):
        require_integers(chunk.values, dtype, column.name)
        if dtype == "bool" and chunk.values.dtype.kind in "fc" and np.isnan(chunk.values).any():
            raise InteropValueError(
                f"{column.name} has blanks (NaN), which bool cannot hold.", "Fill or drop them first."
            )


def _fill(table: Table, dtype: str) -> Buffer:
    out = allocate(_shape(table), dtype)
    whole, left = out.to_numpy().reshape(table.height, math.prod(out.shape[1:])), 0
    for column in table.columns:
        top = width = 0
        for chunk in column.chunks or ():
            width = _width(chunk)
            cells = whole[top : top + len(chunk.values), left : left + width]
            cast_into(cells, chunk.values.reshape(cells.shape))
            if chunk.missing is not None:
                cells[chunk.missing.reshape(cells.shape)] = np.nan
            top += len(cells)
        left += width
    return out


def export_table(table: Table) -> Buffer | Deferred:
    pairs = list(_chunks(table))
    chunks, shape = [chunk for _, chunk in pairs], _shape(table)
    if len(chunks) == 1 and chunks[0].is_view and (not table.is_frame or chunks[0].values.ndim <= 2):
        return Buffer.from_numpy(chunks[0].values.reshape(shape))
    default = _default_dtype(chunks)
    has_nulls = any(chunk.missing is not None for chunk in chunks)
    reason = "it has nulls" if has_nulls else "its columns or chunks are not one array in memory"

    def settle(dtype: str | None) -> Deferred:
        for column, chunk in pairs:
            _require_exact(column, chunk, dtype or default, dtype is not None)
        return Deferred(reason, Spec(None, dtype or default, shape), partial(_fill, table, dtype or default))

    return provisional(reason, Spec(None, default, shape), settle)


def chunk_cutter(x: object) -> Callable[[slice], Buffer] | None:
    """For a column in several chunks, as in a mapped file. It copies only the rows that are asked for."""
    table = read_table(x)
    chunks = table.columns[0].chunks if table and not table.is_frame else None
    if not table or not chunks or len(chunks) < 2 or not all(chunk.is_view for chunk in chunks):
        return None
    starts, dtype = (
        list(accumulate((len(chunk.values) for chunk in chunks), initial=0)),
        _default_dtype(chunks),
    )

    def cut(rows: slice) -> Buffer:
        first = min(bisect_right(starts, rows.start), len(chunks)) - 1
        parts = [
            Chunk(chunks[at].values[max(rows.start - starts[at], 0) : rows.stop - starts[at]])
            for at in range(first, max(bisect_left(starts, rows.stop), first + 1))
        ]
        column = replace(table.columns[0], chunks=parts)
        return as_own(_fill(Table([column], rows.stop - rows.start, False), dtype))

    return cut
