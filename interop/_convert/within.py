"""Plans a conversion within one framework that the framework has to make itself, to keep its graph."""

from collections.abc import Callable

from interop._base.aliases import Tensor
from interop._base.errors import InteropTracedError
from interop._base.spec import Spec
from interop._convert.outcome import Outcome, Step, choose_device, choose_dtype, require_copy_allowed
from interop._convert.sharded.placement import resolve
from interop._convert.sparse.forms import layout_obstacle, require_layout
from interop._convert.ties import once_for_ties
from interop._core import Request, frameworks_round_apart


def needs_own_call(x: Tensor, request: Request) -> bool:
    """Either our copy would leave the graph, or our cast could round otherwise than the framework's."""
    target = request.target
    if target.own_calls.in_graph((x,)):
        return True
    if request.dtype is None or request.placement or not target.adapter.is_plain(x):
        return False
    dtype = target.dtype_of(x)
    return frameworks_round_apart(dtype, request.dtype) and target.own_calls.can_cast(dtype, request.dtype)


def plan_within(x: Tensor, request: Request, plan_usually: Callable[[], Step]) -> Step:
    """The usual plan decides what the result is, and checks the values, wherever there are any."""
    target, own = request.target, request.target.own_calls
    found = target.adapter.describe(x)
    try:
        usual = plan_usually()
    except InteropTracedError:
        outcome, check = _traced_outcome(found, request), None
    else:
        if usual.unchanged:
            return usual
        outcome, check = usual.outcome, usual.check
    moves = (
        not outcome.sharding and request.device is not None and not target.adapter.is_on(x, outcome.device)
    )
    is_new = request.copy or moves or outcome.dtype != found.dtype
    reshards = outcome.sharding not in (None, found.sharding)
    gathers = found.sharding is not None and outcome.sharding is None
    if check is None and not (is_new or reshards or outcome.layout != found.layout):
        return Step(outcome, None, lambda: x, unchanged=True)
    reason = f"{target.name}'s own call makes it, which keeps it in the graph"
    require_copy_allowed(reason, request)
    if gathers:
        raise own.refusal("gather")

    def make() -> Tensor:
        if check:
            check()
        result = x if found.layout == outcome.layout == "dense" else own.with_layout(x, outcome.layout)
        if is_new:
            result = own.copy(result, outcome.dtype, outcome.device if moves else None)
        return own.with_sharding(result, outcome.sharding) if reshards and outcome.sharding else result

    def run() -> Tensor:
        # Two views of one memory can have different places in a graph, so only those outside one are tied.
        is_tieable = request.copies is not None and not own.in_graph((x,))
        return once_for_ties(target.export(x) if is_tieable else None, request, make)

    return Step(outcome, reason, run, check=check)


def _traced_outcome(found: Spec, request: Request) -> Outcome:
    target, layout = request.target, request.layout or found.layout
    if request.layout is None and layout not in ("dense", "coo"):
        keeps_csr = layout == "csr" and not layout_obstacle(found.shape, layout, target)
        layout = "csr" if keeps_csr else "coo"
    if layout != "dense":
        require_layout(found.shape, layout, target)
    dtype, _ = choose_dtype(found.dtype, request, layout)
    if request.placement is None:
        return Outcome(dtype, choose_device(found.device, request), layout)
    if request.placement.is_example:  # the compiler places it
        return Outcome(dtype, found.device, layout)
    return Outcome(dtype, found.device, layout, sharding=resolve(request.placement, found.shape, None))
