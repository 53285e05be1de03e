"""The value that pads a tensor."""

import cmath
import functools
import struct
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import integer_range, kind_of, to_numpy
from interop._base.errors import InteropOverflowError, InteropTypeError
from interop._convert.casts import cast_into
from interop._convert.numbers import is_number

Fill = bool | int | float | complex


def read_fill(given: Any) -> Fill:
    if not is_number(given):
        raise InteropTypeError(
            f"pad={given!r:.100} is not a number.", "Pass the value to fill with, such as 0."
        )
    fill: Fill = given.item() if isinstance(given, np.generic) else given
    return fill


def fill_item(fill: Fill, dtype: str) -> Array:
    """A read-only scalar. A float may be rounded, but not to zero, to an infinity or to a NaN."""
    # The bits tell -0.0 from 0.0, and make a NaN equal to itself.
    return _item(fill if isinstance(fill, int) else struct.pack("dd", fill.real, fill.imag), dtype)


@functools.lru_cache(256)
def _item(key: int | bytes, dtype: str) -> Array:
    number = key if isinstance(key, int) else complex(*struct.unpack("dd", key))
    fill = number if number.imag else number.real
    item = np.empty((), to_numpy(dtype))
    if not (_write_whole if kind_of(dtype) in ("int", "bool") else _write_inexact)(item, fill):
        raise InteropOverflowError(
            f"The fill value {fill!r:.100} does not fit {dtype}.", "Pass a pad= that this dtype holds."
        )
    item.flags.writeable = False
    return item


def _write_whole(item: Array, fill: Fill) -> bool:
    low, high = integer_range(item.dtype.name)
    if isinstance(fill, complex) or not low <= fill <= high or fill != int(fill):
        return False
    item[...] = int(fill)
    return True


def _write_inexact(item: Array, fill: Fill) -> bool:
    if (isinstance(fill, int) and fill.bit_length() > 1023) or (fill.imag and item.dtype.kind != "c"):
        return False
    cast_into(item, np.array(complex(fill)))
    held = complex(item)
    if not cmath.isfinite(fill):
        return held == fill or (cmath.isnan(held) and cmath.isnan(fill))
    return abs(held - fill) <= abs(fill) / 2  # which a value that saturates or underflows is not
