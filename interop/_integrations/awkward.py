"""Awkward's arrays of lists. An array's type decides whether it is ragged, whatever its rows' lengths are."""

import sys
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.errors import InteropValueError
from interop._protocol.topics.ragged import nesting_error


def _unwrapped(x: Any) -> tuple[list[bool], Any]:
    """For each axis after the first, whether its length varies; and the type of the innermost items."""
    ak = sys.modules.get("awkward")
    if ak is None or not hasattr(ak, "Array") or not isinstance(x, ak.Array):
        return [], None
    axes, kind = [], x.type.content
    while hasattr(kind, "content") and not kind.parameter("__array__"):  # which marks a string
        axes += [] if isinstance(kind, ak.types.OptionType) else [isinstance(kind, ak.types.ListType)]
        kind = kind.content
    return axes, kind


def _axes(x: Any) -> list[bool]:
    axes, kind = _unwrapped(x)
    return axes if type(kind).__name__ in ("NumpyType", "UnknownType") else []


def holds_text(x: Any) -> bool:
    return hasattr(_unwrapped(x)[1], "content")


def holds_lists(x: Any) -> bool:
    return any(_axes(x))


def read_lists(x: Any) -> tuple[Array, Array, bool] | None:
    """The values, the offsets, and whether the values are the array's own memory."""
    axes = _axes(x)
    if not any(axes):
        return None
    if any(axes[1:]):
        raise nesting_error(
            "The Awkward array", "Make those axes regular, with ak.to_regular or ak.pad_none."
        )
    ak = sys.modules["awkward"]
    layout = x.layout.content if isinstance(x.layout, ak.contents.UnmaskedArray) else x.layout
    if problem := ak.validity_error(x):
        raise InteropValueError(
            f"The Awkward array has invalid offsets: {problem.partition(' (in compiled')[0].strip()}.",
            "Build it again from valid ones.",
        )
    content = layout.content if isinstance(layout, ak.contents.ListOffsetArray) else None
    while isinstance(content, ak.contents.RegularArray | ak.contents.UnmaskedArray):
        content = content.content
    is_view = isinstance(content, ak.contents.NumpyArray)
    if not is_view:
        if any(ak.any(ak.is_none(x, axis)) for axis in range(x.ndim)):
            raise InteropValueError(
                "The Awkward array has null rows or values, which a ragged tensor cannot hold.",
                "Use ak.fill_none or ak.drop_none first.",
            )
        layout = ak.to_packed(ak.drop_none(x)).layout.to_ListOffsetArray64(True)
    offsets = np.asarray(layout.offsets)
    return (
        ak.to_numpy(layout.content[offsets[0] : offsets[-1]], allow_missing=False),
        offsets - offsets[0],
        is_view,
    )
