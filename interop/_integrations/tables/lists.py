"""Reads a column of lists, from PyArrow, polars or pandas, as a column of values and their offsets."""

import sys
from typing import Any

import numpy as np

from interop._base.errors import InteropValueError
from interop._base.ragged import Ragged
from interop._integrations.tables.columns import holds_numbers, is_a
from interop._protocol.topics.ragged import nesting_error


def _arrow_axes(kind: Any) -> list[bool] | None:
    """For each axis after the first, whether its length varies. None unless it holds numbers."""
    pyarrow, axes = sys.modules["pyarrow"], []
    while "List" in type(kind).__name__ and not pyarrow.types.is_map(kind):
        axes.append(not pyarrow.types.is_fixed_size_list(kind))
        kind = kind.value_type
    kind = (
        kind.value_type if isinstance(kind, pyarrow.DictionaryType | pyarrow.FixedShapeTensorType) else kind
    )
    tests = (
        pyarrow.types.is_integer,
        pyarrow.types.is_floating,
        pyarrow.types.is_boolean,
        pyarrow.types.is_null,
    )
    return axes if any(test(kind) for test in tests) else None


def _polars_axes(kind: Any) -> list[bool] | None:
    polars, axes = sys.modules["polars"], []
    while isinstance(kind, polars.List | polars.Array):
        axes.append(isinstance(kind, polars.List))
        kind = kind.inner
    return axes if holds_numbers(kind) or kind in (polars.Boolean, polars.Null) else None


def _bare(x: Any) -> Any:
    """pandas keeps such a column in Arrow's arrays."""
    is_arrow = is_a(x, "pandas", "Series") and is_a(x.dtype, "pandas", "ArrowDtype")
    return x.array.__arrow_array__() if is_arrow else x


def _axes(x: Any) -> list[bool]:
    if is_a(x, "pyarrow", "Array", "ChunkedArray"):
        return _arrow_axes(x.type) or []
    return (_polars_axes(x.dtype) or []) if is_a(x, "polars", "Series") else []


def holds_lists(x: Any) -> bool:
    return any(_axes(_bare(x)))


def columns_with_lists(x: Any) -> dict[Any, Any] | None:
    """The columns of a frame by name, if one holds lists, so that the frame is no matrix."""
    if is_a(x, "pyarrow", "Table", "RecordBatch"):
        pairs = list(zip(x.schema.names, x.columns, strict=True))
    elif is_a(x, "polars", "DataFrame") or is_a(x, "pandas", "DataFrame"):
        pairs = [(name, x[name]) for name in x.columns]
    else:
        return None
    columns = dict(pairs)
    return columns if len(columns) == len(pairs) and any(map(holds_lists, columns.values())) else None


def _arrow_chunk(array: Any) -> tuple[Any, Any]:
    """Its values and its rows' lengths."""
    if hasattr(array, "sizes"):  # a list view, whose rows lie anywhere
        array.validate(full=True)
        return array.flatten(), array.sizes.to_numpy()
    offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
    start, stop, values = int(offsets[0]), int(offsets[-1]), array.values
    if not 0 <= start <= stop <= len(values):
        raise InteropValueError(
            f"The column's offsets go from {start} to {stop}, and it has {len(values)} values.",
            "Build it again from valid offsets.",
        )
    return values.slice(start, stop - start), offsets[1:] - offsets[:-1]


def _polars_chunk(series: Any) -> Any:
    try:
        return series.explode(empty_as_null=False, keep_nulls=False)
    except TypeError:  # an older release, which makes a null of each empty row
        return series.filter(series.list.len() > 0).explode()


def read_lists(x: Any) -> Ragged | None:
    """None for any other object. The values are a column of the same library, over the same memory."""
    x = _bare(x)
    if not any(axes := _axes(x)):
        return None
    if any(axes[1:]):
        raise nesting_error("The column", "Flatten the inner lists, or cast them to lists of a fixed size.")
    is_polars = is_a(x, "polars", "Series")
    if nulls := x.null_count() if is_polars else x.null_count:
        raise InteropValueError(
            f"The column has {nulls} null rows, which a ragged tensor cannot hold.",
            "Drop them, or fill them with empty lists, as by fill_null([]).",
        )
    if is_polars:
        pieces = list(map(_polars_chunk, x.get_chunks() or [x]))
        values, lengths = sys.modules["polars"].concat(pieces, rechunk=False), [x.list.len().to_numpy()]
    else:
        pyarrow = sys.modules["pyarrow"]
        chunks = getattr(x, "chunks", [x]) or [pyarrow.array([], x.type)]
        pieces, lengths = map(list, zip(*map(_arrow_chunk, chunks), strict=True))
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        values = pieces[0] if len(pieces) == 1 else pyarrow.chunked_array(pieces)
    if str(getattr(values, "type", None) or values.dtype).lower() == "null":  # inferred from empty rows alone
        values = np.full(len(values), np.nan)
    return Ragged(values, np.concatenate([[0], *lengths], dtype=np.int64).cumsum())
