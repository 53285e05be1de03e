"""How a feature turns memory that it has made, cut or loaded into a result."""

from interop._base.aliases import Array, Tensor
from interop._base.ragged import Ragged
from interop._convert.buffers import as_own
from interop._convert.conversion import choose_device
from interop._convert.neutral import NEUTRAL
from interop._convert.sparse.layouts import index_form
from interop._convert.sparse.order import in_order
from interop._convert.sparse.parts import Parts, new_array, new_indices
from interop._convert.sparse.read import read_parts, require_zero_fill
from interop._core import Buffer, LoadedBackend, Request
from interop._protocol.forms import Sharded, Sparse


def deliver(form: Buffer | Sparse | Ragged | Sharded, request: Request, *, near: str | None = None) -> Tensor:
    """Converts a neutral form, with the narrowing, warnings and copies that any tensor gets.

    `near` is the device that the data came from, and that it returns to by default.
    """
    if near is not None and not request.placement:
        request = request.replace(device=choose_device(near, request))
    return request.convert(form, NEUTRAL)


def read_entries(sparse: Sparse, *, ordered: bool = False) -> Parts:
    """Checked scalar entries, in COO or CSR. With `ordered`, they are canonical."""
    require_zero_fill(sparse)
    parts = read_parts(sparse)
    return in_order(parts) if ordered else parts


def new_entries(
    shape: tuple[int, ...], count: int, dtype: str, target: LoadedBackend
) -> tuple[Sparse, Array, list[Array]]:
    """Room for a COO tensor in the target's own form, with its values and a view for each axis to fill."""
    wanted = index_form(shape, count, "coo", target)
    indices, axes = new_indices(wanted.form, len(shape), count, wanted.dtypes[0])
    values, buffers = new_array((count,), dtype), tuple(part.buffer for part in indices)
    given = buffers if wanted.form == "vectors" else buffers[0]
    return Sparse(shape, as_own(values), given, transposed=wanted.form == "entries_first"), values, axes
