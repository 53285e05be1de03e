"""Casts on the host. Every pair of frameworks uses these, so all get the same values."""

from typing import Any

import numpy as np

from interop._core import Buffer, allocate
from interop._dtypes import STANDARD_DTYPES
from interop._errors import InteropOverflowError, warn_precision

Array = np.ndarray[Any, Any]
_BLOCK_ITEMS = 1 << 16


def cast_into(out: Array, values: Array) -> None:
    """NumPy's unsafe cast, without its warnings and with no full-size temporary."""
    if values.dtype.kind == "c" and out.dtype.kind not in "cb":
        values = values.real
    with np.errstate(all="ignore"):
        if {values.dtype.name, out.dtype.name} & STANDARD_DTYPES:
            np.copyto(out, values, casting="unsafe")
            return
        # ml_dtypes lacks some casts among its own types. float32 holds each of them exactly.
        with np.nditer(
            [values, out],
            ["external_loop", "buffered", "zerosize_ok"],
            [["readonly"], ["writeonly"]],
            op_dtypes=[np.float32, np.float32],
            casting="unsafe",
            buffersize=_BLOCK_ITEMS,
        ) as blocks:
            for block, out_block in blocks:
                out_block[...] = block


def _does_not_fit(value: str, wide: str, narrow: str, remedy: str) -> InteropOverflowError:
    return InteropOverflowError(
        f"The {wide} data holds {value}, which does not fit {narrow}, the widest dtype of its kind that the "
        f"target has at present. To keep it, {remedy}; or pass dtype= to cast anyway."
    )


def require_fit(extremes: tuple[Any, Any], wide: str, narrow: str, remedy: str) -> None:
    """Raises unless the least and greatest finite values survive narrowing."""
    for value in extremes:
        if "int" in narrow:
            fits = np.iinfo(narrow).min <= int(value) <= np.iinfo(narrow).max
        else:
            with np.errstate(over="ignore"):
                fits = bool(np.isfinite(np.float32(value)))
        if not fits:
            raise _does_not_fit(str(value), wide, narrow, remedy)


def warn_if_rounding(wide: str, narrow: str, remedy: str) -> None:
    if "int" not in narrow:
        warn_precision(f"{wide} was rounded to {narrow}. To keep it, {remedy}; or pass dtype={narrow!r}.")


def require_narrowable(values: Array, narrow: str, remedy: str) -> None:
    if not values.size:
        return
    if "int" in narrow:
        require_fit((values.min(), values.max()), values.dtype.name, narrow, remedy)
        return
    for block in np.nditer(values, ["external_loop", "buffered"], buffersize=_BLOCK_ITEMS):
        narrow_into(np.empty(np.shape(block), narrow), np.asarray(block), remedy)


def narrow_into(out: Array, values: Array, remedy: str) -> None:
    """A cast to 32 bits that refuses to change an integer or make a finite float infinite."""
    if out.dtype.kind in "iu":
        require_narrowable(values, out.dtype.name, remedy)
    try:
        with np.errstate(all="ignore", over="raise"):
            np.copyto(out, values, casting="unsafe")
    except FloatingPointError:
        raise _does_not_fit(
            "a finite value past ±3.4e38", values.dtype.name, out.dtype.name, remedy
        ) from None


def cast(buffer: Buffer, dtype: str, remedy: str | None) -> Buffer:
    """A new Buffer of `dtype`. With a `remedy`, the cast is a narrowing that nobody asked for."""
    out = allocate(buffer.shape, dtype)
    if remedy is None:
        cast_into(out.to_numpy(), buffer.to_numpy())
    else:
        narrow_into(out.to_numpy(), buffer.to_numpy(), remedy)
    return out
