"""The commonest tables, which are one array in memory already and need not be read column by column."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from interop._base.dtypes import is_numeric
from interop._core import Buffer
from interop._integrations.tables.columns import holds_numbers

Viewer = Callable[[Any], Buffer | None]


def _view_arrow(array: Any) -> Buffer | None:
    if array.null_count:
        return None
    try:
        return Buffer.from_capsule(array.__dlpack__(max_version=(1, 1)), True)
    except TypeError:  # from before DLPack 1.0
        return Buffer.from_numpy(array.to_numpy())


def _view_polars(series: Any) -> Buffer | None:
    is_plain = series.n_chunks() == 1 and not series.null_count() and holds_numbers(series.dtype)
    return Buffer.from_numpy(series.to_numpy()) if is_plain else None


def _view_pandas(series: Any) -> Buffer | None:
    is_plain = isinstance(kind := series.dtype, np.dtype) and kind.kind in "biufc"
    return Buffer.from_numpy(series.to_numpy()) if is_plain else None


def _view_frame(frame: Any) -> Buffer | None:
    kinds = set(frame.dtypes)
    if len(kinds) == 1 and isinstance(kind := kinds.pop(), np.dtype) and is_numeric(kind):
        with suppress(ValueError):  # the columns are stored apart
            return Buffer.from_numpy(np.asarray(frame, copy=False))
    return None


_VIEWERS: dict[tuple[str, str], Viewer] = {
    ("pyarrow", "FloatingPointArray"): _view_arrow,
    ("pyarrow", "IntegerArray"): _view_arrow,
    ("polars", "Series"): _view_polars,
    ("pandas", "Series"): _view_pandas,
    ("pandas", "DataFrame"): _view_frame,
}


def _find_viewer(cls: type) -> Viewer | None:
    """It gives an instance's memory, or None if that is not one array of its values."""
    for (module, name), viewer in _VIEWERS.items():
        if issubclass(cls, getattr(sys.modules.get(module), name, ())):
            return viewer
    return None


viewer_for: Callable[[type], Viewer | None] = lru_cache(256)(_find_viewer)
