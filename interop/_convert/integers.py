"""The check of floats that are cast to integers, where a processor would give an arbitrary number."""

import math
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import integer_range, kind_of
from interop._base.errors import InteropOverflowError


def can_overflow(source: str, result: str) -> bool:
    """float4 has no NaN and no infinity either."""
    is_finite = kind_of(result) == "int" or result == "float4_e2m1fn"
    return kind_of(source) in ("float", "complex") and is_finite and source != result


def require_range(extremes: tuple[Any, Any], dtype: str, what: str = "The tensor") -> None:
    """Raises unless the least and greatest values, cut toward zero, are integers of `dtype`."""
    low, high = integer_range(dtype) if kind_of(dtype) == "int" else (-math.inf, math.inf)
    for value in map(float, extremes):
        if not (math.isfinite(value) and low <= int(value) <= high):
            raise InteropOverflowError(
                f"{what} holds {value}, which {dtype} cannot hold.",
                "Fill or clip such values first, or keep a floating dtype that has them.",
            )


def require_integers(values: Array, dtype: str, what: str = "The tensor") -> None:
    if values.size and can_overflow(values.dtype.name, dtype):
        real = values.real if values.dtype.kind == "c" else values
        with np.errstate(all="ignore"):
            require_range((real.min(), real.max()), dtype, what)
