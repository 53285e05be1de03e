"""Plans the conversion of one tensor, for `to` and `explain` alike."""

from interop._base.aliases import Tensor
from interop._base.errors import InteropTracedError
from interop._base.spec import Spec
from interop._convert.dense import plan_dense
from interop._convert.exports import whole_of
from interop._convert.outcome import Outcome, Step, choose_device
from interop._convert.provisional import settled
from interop._convert.sharded.placement import is_met
from interop._convert.sharded.plan import placement_for, plan_sharded, without_placement
from interop._convert.sparse.plain import convert_plainly
from interop._convert.sparse.plan import plan_sparse
from interop._convert.within import needs_own_call, plan_within
from interop._core import Buffer, LoadedBackend, Request
from interop._protocol.forms import Deferred, Exported, Sharded, Sparse


def _is_in_place(x: Tensor, found: Spec, device: str, request: Request) -> bool:
    """For a tensor of the target's own."""
    if request.placement is None:
        return request.device is None or request.target.adapter.is_on(x, device)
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


def plan(x: Tensor, source: LoadedBackend, request: Request, exported: Exported | None = None) -> Step:
    capabilities = request.target.capabilities
    if source is request.target and not request.copy and request.layout in (None, "dense"):
        found = source.adapter.describe(x)
        if (
            found.layout == "dense"
            and found.dtype in capabilities.dtypes
            and request.dtype in (None, found.dtype)
        ):
            device = found.device if request.device is None else choose_device(found.device, request)
            if _is_in_place(x, found, device, request):
                return Step(Outcome(found.dtype, device), None, lambda: x, unchanged=True)
    if source is request.target and needs_own_call(x, request):
        return plan_within(x, request, lambda: _plan_exported(x, source, request, exported))
    return _plan_exported(x, source, request, exported)


def _plan_exported(x: Tensor, source: LoadedBackend, request: Request, exported: Exported | None) -> Step:
    if exported is None:
        exported = source.export(x, request.target, request.copy is False)
    exported = settled(exported, request.dtype)
    is_dense = request.layout in (None, "dense") and request.target.capabilities.dense
    if isinstance(exported, Sharded):
        if is_dense and (placement := placement_for(x, source, exported, request)):
            return plan_sharded(x, source, exported, request, placement)
        x, source, exported = whole_of(exported, request.target)
    if isinstance(exported, Sparse) or not is_dense:
        if request.placement and request.layout == "dense":
            return _plan_densely_then_shard(x, source, exported, request)
        return plan_sparse(x, source, exported, without_placement(request) if request.placement else request)
    if request.placement:
        return plan_sharded(x, source, exported, request, request.placement)
    return plan_dense(x, source, exported, request)


def _plan_densely_then_shard(
    x: Tensor, source: LoadedBackend, exported: Buffer | Deferred | Sparse, request: Request
) -> Step:
    step = plan_sparse(x, source, exported, request.replace(placement=None))
    found = Spec(None, step.outcome.dtype, source.adapter.describe(x).shape, step.outcome.device)
    return plan_sharded(x, source, Deferred(step.reason or "", found, step.run), request, request.placement)


def run_plan(x: Tensor, source: LoadedBackend, request: Request, exported: Exported | None) -> Tensor:
    if exported is None and source is not request.target:
        exported = source.export(x, request.target, request.copy is False)
    result = (
        convert_plainly(x, source, exported, request)
        if isinstance(exported, Sparse) and not request.placement
        else None
    )
    return plan(x, source, request, exported).run() if result is None else result
