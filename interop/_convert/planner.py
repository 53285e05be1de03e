"""Chooses the kind of conversion for one tensor, for `to` and `explain` alike."""

from interop._base.aliases import Tensor
from interop._base.errors import InteropTracedError
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._convert.conversion import Conversion, Unchanged, choose_device, require_copy_allowed
from interop._convert.dense import DenseConversion
from interop._convert.exported import Dense, whole_of
from interop._convert.neutral import NEUTRAL
from interop._convert.provisional import Provisional
from interop._convert.ragged.deliver import RaggedConversion, has_own_type, require_ragged_target
from interop._convert.ragged.padding import PaddedConversion
from interop._convert.ragged.read import CheckedRagged, read_ragged
from interop._convert.sharded.pieces import ShardedConversion, placement_for, without_placement
from interop._convert.sharded.placement import is_met
from interop._convert.sparse.deliver import plan_sparse
from interop._convert.sparse.densify import densified
from interop._convert.within import needs_own_call, plan_within
from interop._core import LoadedBackend, Request
from interop._protocol.forms import Deferred, Exported, Sharded, Sparse


def plan(x: Tensor, source: LoadedBackend, request: Request, form: Exported | None = None) -> Conversion:
    """`form` is the export of `x`, if the core has made it already."""
    if source is request.target:
        if _is_as_asked(x, request):
            return Unchanged(x)
        if needs_own_call(x, request) and source.adapter.describe(x).layout != "ragged":
            return plan_within(x, request, lambda: _plan_exported(x, source, request, form))
    return _plan_exported(x, source, request, form)


def run_plan(x: Tensor, source: LoadedBackend, request: Request, form: Exported | None) -> Tensor:
    return plan(x, source, request, form).run()


def _plan_exported(x: Tensor, source: LoadedBackend, request: Request, form: Exported | None) -> Conversion:
    target = request.target
    if form is None:
        form = source.export(x, target, request.copy is False)
    if isinstance(form, Ragged):
        return _plan_ragged(x, source, request, read_ragged(form))
    is_dense = request.layout in (None, "dense") and target.capabilities.dense
    tensor: Dense | Sparse
    if isinstance(form, Sparse):
        tensor = densified(form, request) if is_dense and request.layout else form
    elif isinstance(form, Sharded):
        if is_dense and (placement := placement_for(x, source, form, request)):
            return ShardedConversion(form, request, placement)
        tensor = whole_of(form, target)
    else:
        tensor = Dense(x, source, form.settle(request.dtype) if isinstance(form, Provisional) else form)
    if isinstance(tensor, Sparse) or not is_dense:
        return plan_sparse(x, source, tensor, without_placement(request) if request.placement else request)
    if request.placement:
        return ShardedConversion(tensor, request, request.placement)
    return DenseConversion(tensor, request)


def _plan_ragged(x: Tensor, source: LoadedBackend, request: Request, ragged: CheckedRagged) -> Conversion:
    target, is_padded = request.target, request.layout == "dense" or request.pad is not None
    found = ragged.values_spec
    stays = request.device is None or choose_device(found.device, request) == found.device
    has_work = is_padded or request.copy or request.dtype not in (None, found.dtype) or not stays
    if source is target and isinstance(ragged.values, Deferred):
        if not (has_work or request.layout or request.placement):
            return Unchanged(x)
        require_copy_allowed(ragged.values.reason, request)
        ragged = read_ragged(Ragged(ragged.values.make(), ragged.offsets))  # which keeps it in its graph
    if is_padded:
        return PaddedConversion(x, ragged, request, lambda form, rest: plan(form, NEUTRAL, rest))
    require_ragged_target(request, found)
    conversion = RaggedConversion(ragged, request, plan(ragged.values, ragged.source, request))
    is_unchanged = isinstance(conversion.of_values, Unchanged) and not request.commit
    is_own = source is target or (type(x) is Ragged and conversion.keeps_offsets and not has_own_type(target))
    return Unchanged(x) if is_unchanged and is_own else conversion


def _is_as_asked(x: Tensor, request: Request) -> bool:
    """For a dense tensor of the target's own."""
    if request.copy or request.layout not in (None, "dense"):
        return False
    found = request.target.adapter.describe(x)
    has_dtype = found.dtype in request.target.capabilities.dtypes and request.dtype in (None, found.dtype)
    return found.layout == "dense" and has_dtype and _is_in_place(x, found, request)


def _is_in_place(x: Tensor, found: Spec, request: Request) -> bool:
    if request.placement is None:
        return request.device is None or request.target.adapter.is_on(x, choose_device(found.device, request))
    if found.sharding is None:
        return request.placement.is_example and _is_traced(x, request.target)
    return is_met(request.placement, found.shape, found.sharding)


def _is_traced(x: Tensor, source: LoadedBackend) -> bool:
    """The compiler then places it."""
    try:
        source.export(x)
    except InteropTracedError:
        return True
    return False
