"""Casts on the host. Every pair of frameworks uses these, so all get the same values."""

from collections.abc import Callable

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import STANDARD_DTYPES
from interop._base.threads import in_threads
from interop._convert.integers import require_integers
from interop._convert.narrowing import Narrowing
from interop._core import Buffer, allocate, threads_for

_BLOCK_ITEMS = 1 << 16
_BLOCK_BYTES = 1 << 21


def cast_into(out: Array, values: Array) -> None:
    """NumPy's unsafe cast, without its warnings and with no full-size temporary."""
    if values.dtype.kind == "c" and out.dtype.kind not in "cb":
        values = values.real
    if values.dtype.kind == "b" and out.dtype.name not in STANDARD_DTYPES - {"bool"}:
        values = values.view(np.uint8) != 0  # these casts would take the byte, and True can be 255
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


def _checked_cast_into(out: Array, values: Array) -> None:
    """The cast that `dtype=` asks for."""
    require_integers(values, out.dtype.name)
    cast_into(out, values)


def _in_blocks(work: Callable[[Array, Array], None], out: Array, values: Array) -> None:
    """Applies `work` to pieces that stay in cache, on as many threads as a plain copy would use."""
    if values.nbytes <= _BLOCK_BYTES:
        work(out, values)
        return
    if values.flags.c_contiguous:
        out, values = out.reshape(-1), values.reshape(-1)
    else:
        out, values = out.squeeze(), values.squeeze()
    rows = max(1, _BLOCK_BYTES // values[:1].nbytes)
    # NumPy is slow across a transposition, so such pieces first go through the tiled copy, if they are small.
    tiled = abs(values.strides[-1]) > min(map(abs, values.strides)) and max(rows, 32) * 32 <= len(values)
    rows = max(rows, 32) if tiled else rows

    def cast_piece(start: int) -> None:
        piece = values[start : start + rows]
        work(out[start : start + rows], Buffer.from_numpy(piece)._copy().to_numpy() if tiled else piece)

    in_threads(cast_piece, range(0, len(values), rows), threads_for(values.nbytes // 4))


def cast(buffer: Buffer, dtype: str, narrowing: Narrowing | None = None) -> Buffer:
    """By the compiled kernels, or by NumPy where they decline. Both give the same bits."""
    if (made := buffer._cast(dtype, narrowing is not None)) is not None:
        return made
    out = allocate(buffer.shape, dtype)
    _in_blocks(narrowing.cast_into if narrowing else _checked_cast_into, out.to_numpy(), buffer.to_numpy())
    return out._as_own()
