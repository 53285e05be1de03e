"""Plans a conversion in which the source, the result or both are sparse."""

from typing import Any

from interop._base import memory
from interop._base.aliases import Array, Tensor
from interop._base.dtypes import DLPACK_TYPES, itemsize, unsupported
from interop._base.errors import InteropValueError
from interop._convert.exports import host_array, on_host
from interop._convert.external import EXTERNAL
from interop._convert.integers import can_overflow, require_integers
from interop._convert.narrowing import narrowing_of
from interop._convert.outcome import (
    Outcome,
    Step,
    choose_device,
    choose_outcome,
    require_copy_allowed,
    require_rank,
)
from interop._convert.sources import describe_part
from interop._convert.sparse import read, structured, write
from interop._convert.sparse.entries import Entries
from interop._convert.sparse.forms import compacts_in_place, index_form, layout_obstacle, sparse_capabilities
from interop._convert.sparse.order import canonicalize
from interop._convert.sparse.write import IndexForm
from interop._core import Buffer, LoadedBackend, Request
from interop._protocol.forms import Deferred, Sparse


def plan_sparse(
    x: Tensor, source: LoadedBackend, exported: Buffer | Deferred | Sparse, request: Request
) -> Step:
    target = request.target
    if request.layout == "dense" and not target.capabilities.dense:
        raise InteropValueError(
            f"{target.name} has only sparse tensors.", 'Use the target "numpy" for a dense one.'
        )
    if not isinstance(exported, Sparse):
        return _plan_sparsifying(x, source, exported, request)
    values = describe_part(exported.values)
    if values.dtype not in DLPACK_TYPES:
        raise unsupported(values.dtype)
    if request.layout and structured.is_structured(request.layout, exported.shape):
        read.require_zero_fill(exported)
        index_form(tuple(map(int, exported.shape)), 0, request.layout, target)
        if kept := structured.fitting(exported, request.layout, target):
            return structured.plan_structured(x, source, kept, request, None)
        return _plan_arranging(read.read_entries(exported), exported.block, values.device, request)
    entries = read.read_entries(exported)
    if request.layout == "dense":
        outcome = choose_outcome(entries.shape, values.dtype, values.device, request)
        return _plan_densifying(entries, exported.fill, outcome, request)
    read.require_zero_fill(exported)
    found_layout = source.adapter.describe(x).layout
    capabilities = sparse_capabilities(target)
    as_asked = found_layout == (request.layout or found_layout) and not request.copy
    as_asked = as_asked and not narrowing_of(values.dtype, target)
    if source is target and as_asked and entries.canonical and source.adapter.is_finished(x):
        in_place = choose_device(values.device, request) == values.device
        if in_place and request.dtype in (None, values.dtype) and values.dtype in capabilities.dtypes:
            return Step(Outcome(values.dtype, values.device, found_layout), None, lambda: x, unchanged=True)
    keeps_csr = (
        found_layout == "csr"
        and len(entries.shape) == 2
        and not layout_obstacle(entries.shape, "csr", target)
    )
    layout = request.layout or ("csr" if keeps_csr else "coo")
    outcome = choose_outcome(entries.shape, values.dtype, values.device, request, layout)
    form = index_form(entries.shape, entries.count, layout, target)
    reason = _reason_to_copy(entries, outcome, request)
    require_copy_allowed(reason, request)
    # A Sparse with no backend was put together by stack, unstack or load, which ask for a copy if need be.
    if request.copy is None and source is not EXTERNAL and compacts_in_place(source, target):
        indices = write.kept_indices(entries, form, layout) if found_layout == layout else None
        reason = reason or write.reason_to_share_nothing(entries.values, indices, outcome, target)
        request = request.replace(copy=True) if reason else request
    if layout == "csr" and entries.pointers is None:
        _require_room_for_pointers(entries.shape, form)
    return Step(
        outcome,
        reason,
        lambda: write.write_sparse(entries, form, outcome, request),
        check=lambda: _check_values(entries, outcome),
    )


def _plan_arranging(entries: Entries, block: tuple[int, int] | None, device: str, request: Request) -> Step:
    """The arrays are made while planning, since only they can tell whether the target will hold them."""
    layout = request.layout or ""
    reason = f"its entries have to be arranged as {layout.upper()}"
    require_copy_allowed(reason, request)
    sparse = structured.arranged(entries, layout, block, request.target)
    return structured.plan_structured(
        None, EXTERNAL, sparse, request.replace(device=choose_device(device, request)), reason
    )


def _reason_to_copy(entries: Entries, outcome: Outcome, request: Request) -> str | None:
    if not entries.canonical:
        return "its entries are unsorted or repeated"
    if entries.rearranged:
        return entries.rearranged
    if not write.is_contiguous(entries.values):
        return "its values are not contiguous"
    return write.plan_part(entries.values, request.target, outcome.device, request.copy, request.dtype).reason


def _require_room_for_pointers(shape: tuple[int, ...], form: IndexForm) -> None:
    memory.require((shape[0] + 1) * itemsize(form.dtypes[0]), f"A CSR tensor of shape {shape}")


def _check_values(entries: Entries, outcome: Outcome) -> None:
    if outcome.narrowing or can_overflow(describe_part(entries.values).dtype, outcome.dtype):
        summed = entries if entries.canonical else canonicalize(entries, "vectors", "int64")
        values = host_array(summed.values)
        if outcome.narrowing:
            outcome.narrowing.check(values)
        require_integers(values, outcome.dtype)


def _plan_densifying(entries: Entries, fill: Any, outcome: Outcome, request: Request) -> Step:
    target, reason = request.target, "it is made dense"
    require_rank(len(entries.shape), target.capabilities.max_rank, target)
    require_copy_allowed(reason, request)
    memory.require_tensor(entries.shape, outcome.dtype)
    return Step(
        outcome,
        reason,
        lambda: write.write_dense(entries, fill, outcome, target),
        check=lambda: _check_values(entries, outcome),
    )


def _plan_sparsifying(
    x: Tensor, source: LoadedBackend, exported: Buffer | Deferred, request: Request
) -> Step:
    found = exported.spec if isinstance(exported, Deferred) else exported
    layout, reason = request.layout or "coo", "it is made sparse"
    read.require_sparse_rank(found.shape)
    form = index_form(found.shape, 0, layout, request.target)
    outcome = choose_outcome(found.shape, found.dtype, found.device, request, layout)
    require_copy_allowed(reason, request)
    if layout == "csr":
        _require_room_for_pointers(found.shape, form)

    def measure() -> tuple[Array, int, IndexForm]:
        values = on_host(x, source, exported).to_numpy()
        count = read.count_entries(values)
        memory.require(count * (8 * values.ndim + values.itemsize), f"A sparse tensor of {count:,} entries")
        return values, count, index_form(found.shape, count, layout, request.target)

    if structured.is_structured(layout, found.shape):
        return _plan_arranging(read.entries_of_dense(*measure()[:2]), None, found.device, request)

    def run() -> Any:
        values, count, form = measure()
        return write.write_sparse(read.entries_of_dense(values, count), form, outcome, request)

    def check() -> None:
        values, count, _ = measure()
        if outcome.narrowing or can_overflow(found.dtype, outcome.dtype):
            _check_values(read.entries_of_dense(values, count), outcome)

    return Step(outcome, reason, run, check=check)
