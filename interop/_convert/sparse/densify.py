"""Makes a sparse tensor a dense one, which then takes the way of any other."""

import math

import numpy as np

from interop._base import memory
from interop._base.spec import Spec
from interop._convert.casts import cast
from interop._convert.conversion import choose_dtype, require_copy_allowed
from interop._convert.exported import Dense
from interop._convert.neutral import NEUTRAL
from interop._convert.sparse.order import in_order
from interop._convert.sparse.read import read_parts
from interop._core import Buffer, Request, allocate
from interop._protocol.forms import Deferred, Sparse


def densified(sparse: Sparse, request: Request) -> Dense:
    """Only the entries are cast, so the dense tensor is written once, in the result's dtype."""
    reason, parts = "it is made dense", read_parts(sparse)
    shape, device = parts.shape, parts.device
    dtype, narrowing = choose_dtype(parts.values.spec.dtype, request)
    require_copy_allowed(reason, request)
    memory.require_tensor(shape, dtype)
    parts = in_order(parts)
    stored = parts.values.on_host()
    fill = np.array(sparse.fill if parts.count < math.prod(shape) else 0, stored.to_numpy().dtype)
    values, background = (
        cast(part, dtype, narrowing).to_numpy() for part in (stored, Buffer.from_numpy(fill))
    )

    def make() -> Buffer:
        made = allocate(shape, dtype, zeroed=True)
        dense = made.to_numpy()
        if any(background.tobytes()):
            dense[...] = background
        dense[tuple(parts.coordinates())] = values
        if narrowing:
            narrowing.warn_if_rounding()
        return made

    return Dense(None, NEUTRAL, Deferred(reason, Spec(None, dtype, shape, device), make))
