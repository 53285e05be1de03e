"""A conversion within one framework that the framework has to make itself, to keep its graph."""

from collections.abc import Callable

from interop._base.aliases import Tensor
from interop._base.errors import InteropTracedError
from interop._convert.conversion import (
    Conversion,
    Unchanged,
    choose_device,
    choose_dtype,
    require_copy_allowed,
)
from interop._convert.sharded.placement import resolve
from interop._convert.sparse.layouts import default_layout, require_layout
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


def plan_within(x: Tensor, request: Request, plan_usually: Callable[[], Conversion]) -> Conversion:
    """The usual conversion decides what the result is, and checks the values, wherever there are any."""
    try:
        usual = plan_usually()
    except InteropTracedError:
        usual = None
    if isinstance(usual, Unchanged):
        return usual
    own = _OwnConversion(x, request, usual)
    found = own.found
    # Sparse entries that can be read are sorted, even if nothing else changes.
    sorts = usual is not None and found.layout != "dense"
    has_work = own.is_new or own.reshards or own.layout != found.layout or sorts
    if not has_work and not (usual and usual.reason and own.gathers):
        return Unchanged(x)
    require_copy_allowed(own.reason, request)
    if own.gathers:
        raise request.target.own_calls.refusal("gather")
    return own


class _OwnConversion(Conversion):
    def __init__(self, x: Tensor, request: Request, usual: Conversion | None) -> None:
        target = request.target
        self.x, self.request, self.usual = x, request, usual
        self.found = found = target.adapter.describe(x)
        self.reason = f"{target.name}'s own call makes it, which keeps it in the graph"
        if usual:
            self.dtype, self.device = usual.dtype, usual.device
            self.layout, self.sharding = usual.layout, usual.sharding
        else:
            self._choose_for_traced()
        is_placed = self.sharding is not None or request.device is None
        self.moves = not (is_placed or target.adapter.is_on(x, self.device))
        self.is_new = request.copy or self.moves or self.dtype != found.dtype
        self.reshards = self.sharding not in (None, found.sharding)
        self.gathers = found.sharding is not None and self.sharding is None

    def _choose_for_traced(self) -> None:
        request, found = self.request, self.found
        target, placement = request.target, request.placement
        self.layout = request.layout or found.layout
        if request.layout is None and found.layout != "dense":
            self.layout = default_layout(found.shape, found.layout == "csr", target)
        if self.layout != "dense":
            require_layout(found.shape, self.layout, target)
        self.dtype, _ = choose_dtype(found.dtype, request, self.layout)
        self.device = found.device if placement else choose_device(found.device, request)
        if placement and not placement.is_example:  # beside an example, the compiler places it
            self.sharding = resolve(placement, found.shape, None)

    def check(self) -> None:
        if self.usual:
            self.usual.check()

    def run(self) -> Tensor:
        target = self.request.target
        # Two views of one memory can have different places in a graph, so only those outside one are tied.
        is_tieable = self.request.copies is not None and not target.own_calls.in_graph((self.x,))
        return once_for_ties(target.export(self.x) if is_tieable else None, self.request, self._make)

    def _make(self) -> Tensor:
        self.check()
        result, calls = self.x, self.request.target.own_calls
        if not self.found.layout == self.layout == "dense":
            result = calls.with_layout(result, self.layout)
        if self.is_new:
            result = calls.copy(result, self.dtype, self.device if self.moves else None)
        return calls.with_sharding(result, self.sharding) if self.reshards and self.sharding else result
