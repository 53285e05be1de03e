"""A conversion whose result is sparse: what it decides, and how the target is handed the parts."""

import numpy as np

from interop._base import memory
from interop._base.aliases import Tensor
from interop._base.dtypes import itemsize
from interop._base.errors import InteropValueError
from interop._convert.conversion import Conversion, Unchanged, choose_device, require_copy_allowed
from interop._convert.dense import DenseConversion
from interop._convert.exported import Dense, export_dense
from interop._convert.integers import can_overflow
from interop._convert.narrowing import narrowing_of
from interop._convert.sparse.arrange import arrange, fits
from interop._convert.sparse.compaction import UNSHARED_INDICES, compacts_in_place, reason_to_share_nothing
from interop._convert.sparse.layouts import default_layout, index_form, is_structured, sparse_capabilities
from interop._convert.sparse.order import UNSORTED
from interop._convert.sparse.parts import Parts
from interop._convert.sparse.read import (
    MADE_SPARSE,
    parts_of_dense,
    read_parts,
    require_sparse_rank,
    require_zero_fill,
)
from interop._convert.sparse.structured import reason_to_arrange
from interop._core import LoadedBackend, Request
from interop._protocol.forms import Sparse


def plan_sparse(x: Tensor, source: LoadedBackend, tensor: Dense | Sparse, request: Request) -> Conversion:
    target, layout = request.target, request.layout
    if layout == "dense":
        raise InteropValueError(
            f"{target.name} has only sparse tensors.", 'Use the target "numpy" for a dense one.'
        )
    if isinstance(tensor, Dense):
        require_sparse_rank(tensor.spec.shape)
        index_form(tensor.spec.shape, 0, layout or "coo", target)
        require_copy_allowed(MADE_SPARSE, request)
        return SparseConversion(x, source, parts_of_dense(tensor), layout or "coo", request)
    parts = read_parts(tensor, target, layout)
    require_zero_fill(tensor)
    if source is target and _is_as_asked(x, parts, request):
        return Unchanged(x)
    if layout is None:
        # An empty CSR matrix can be exported as COO.
        is_csr = (parts if parts.count else source.adapter.describe(x)).layout == "csr"
        is_matrix = len(parts.shape) == 2 and not tensor.assembled
        layout = default_layout(parts.shape, is_csr and is_matrix, target)
    return SparseConversion(x, source, parts, layout, request, tensor.block)


def _is_as_asked(x: Tensor, parts: Parts, request: Request) -> bool:
    """For a tensor of the target's own."""
    target, layout = request.target, request.layout
    found = target.adapter.describe(x)
    if request.copy or not parts.canonical or layout not in (None, found.layout):
        return False
    has_dtype = found.dtype in sparse_capabilities(target).dtypes and not narrowing_of(found.dtype, target)
    if not has_dtype or request.dtype not in (None, found.dtype):
        return False
    if choose_device(found.device, request) != found.device:
        return False
    if layout and is_structured(layout, parts.shape):
        return fits(parts, layout, index_form(parts.shape, parts.count, layout, target))
    return target.adapter.is_finished(x)


class SparseConversion(Conversion):
    def __init__(
        self,
        x: Tensor,
        source: LoadedBackend,
        parts: Parts,
        layout: str,
        request: Request,
        block: tuple[int, int] | None = None,
    ) -> None:
        target, shape, values = request.target, parts.shape, parts.values.spec
        self.parts, self.layout, self.block, self.copy = parts, layout, block, request.copy
        self.wanted = index_form(shape, values.shape[0], layout, target)
        self.choose(shape, values.dtype, parts.device, request)
        self.fits = fits(parts, layout, self.wanted)
        self.reason = self._reason_to_copy_values()
        require_copy_allowed(self.reason, request)
        # A neutral form has no framework behind it. If one lent it memory, see `for_lent_parts`.
        if self.copy is None and source.name and compacts_in_place(source, target):
            self.reason = self.reason or self._reason_to_share_nothing(x, source)
            self.copy = True if self.reason else None
        if self.reason and layout != "coo" and is_structured(layout, shape):
            self.copy = True
        if layout == "csr" and parts.layout == "coo":
            memory.require((shape[0] + 1) * itemsize(self.wanted.dtypes[0]), f"A CSR tensor of shape {shape}")

    def _reason_to_copy_values(self) -> str | None:
        parts = self.parts
        if parts.layout != self.layout and is_structured(self.layout, parts.shape):
            return reason_to_arrange(self.layout)
        if not parts.canonical:
            return UNSORTED
        if parts.moved or parts.values.is_scattered:
            return parts.moved or "its values are not contiguous"
        return self.reason_to_copy(parts.values)

    def _reason_to_share_nothing(self, x: Tensor, source: LoadedBackend) -> str | None:
        # An adapter gives any other layout as COO, with indices that it has worked out.
        if not self.fits or (self.layout == "coo" and source.adapter.describe(x).layout != "coo"):
            return UNSHARED_INDICES
        return reason_to_share_nothing(self.parts, self.request.target)

    def _arranged(self) -> Parts:
        if self.fits:
            return self.parts
        return arrange(self.parts, self.layout, self.wanted, self.block, self.request.target)

    def check(self) -> None:
        # Only a structure that has been made can tell whether the target will hold it.
        may_fail = self.narrowing or can_overflow(self.parts.values.spec.dtype, self.dtype)
        if may_fail or is_structured(self.layout, self.parts.shape):
            self.check_values(self._arranged().values)

    def run(self) -> Tensor:
        parts, target = self._arranged(), self.request.target
        usual, indices = Request(target, device=self.device), parts.indices
        if len(parts.shape) > 2 and self.layout == "csr" and len(indices[1].spec.shape) == 1:
            # Batches that lie end to end have flat pointers.
            indices = [export_dense(parts.index_arrays()[0].reshape(-1)), indices[1]]
        values = self._deliver_values(parts, usual)
        made = [self._deliver_indices(part, usual) for part in indices]
        if self.layout != "coo":
            sparse = Sparse(parts.shape, values, made[1], made[0], self.layout == "csc", parts.block)
        else:
            joined = tuple(made) if parts.form == "vectors" else made[0]
            sparse = Sparse(parts.shape, values, joined, None, parts.form == "entries_first")
        return target.adapter.import_sparse(sparse)

    def _deliver_values(self, parts: Parts, usual: Request) -> Tensor:
        values, dtype, copy = parts.values, self.request.dtype, self.copy
        if values.is_scattered:
            copy = True
        elif parts.moved:  # so they are a copy already
            values, copy = Dense.own(values.tensor) if isinstance(values.tensor, np.ndarray) else values, None
        is_usual = dtype is None and copy is None
        return _deliver(values, usual if is_usual else usual.replace(dtype=dtype, copy=copy))

    def _deliver_indices(self, part: Dense, request: Request) -> Tensor:
        if self.copy is not None and part.buffer is not None and part.writer != "interop":
            asked, moves = request.replace(copy=self.copy), part.buffer.device != self.device
            # copy=False speaks of the values, so indices that cannot be shared are still copied.
            if self.copy or not asked.reason_to_copy(part.buffer, part.buffer.dtype, moves):
                request = asked
        return _deliver(part, request)


def _deliver(part: Dense, request: Request) -> Tensor:
    result = None if part.buffer is None else request.deliver(None, part.buffer)
    return DenseConversion(part, request).run() if result is None else result
