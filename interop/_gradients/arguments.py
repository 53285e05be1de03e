"""Finds the tensors among a call's arguments, and from them the calling framework."""

from typing import Any

import numpy as np

from interop._convert import describe, tensor_source
from interop._core import Route, map_leaves
from interop._errors import InteropTypeError
from interop._external import EXTERNAL
from interop._gradients.handover import Side, host_side, side_of
from interop._gradients.slots import Slot, fill, path_of
from interop._registry import route_of_type


class Arguments:
    """`skeleton` is (args, kwargs) with a Slot for each tensor."""

    __slots__ = ("caller", "routes", "skeleton", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], callee: Side) -> None:
        tensors: list[Any] = []
        routes: list[Route] = []
        scalars = False

        def take_out(leaf: Any) -> Any:
            nonlocal scalars
            route = tensor_source(leaf)
            if route is None:
                scalars = scalars or isinstance(leaf, np.number)
                return leaf
            if route is EXTERNAL:
                leaf, route = _unbox(leaf)
            tensors.append(leaf)
            routes.append(route)
            return Slot(len(tensors) - 1)

        self.skeleton = map_leaves(take_out, (args, kwargs))
        self.tensors, self.routes = tensors, routes
        if scalars and not tensors:
            self._take_out_scalars()
        self.caller = self._find_caller(callee)

    def _take_out_scalars(self) -> None:
        """NumPy's scalars are numbers beside tensors, and the tensors of a call that has no others."""

        def take_out(leaf: Any) -> Any:
            if not isinstance(leaf, np.number):
                return leaf
            self.tensors.append(np.asarray(leaf))
            self.routes.append(host_side().route)
            return Slot(len(self.tensors) - 1)

        self.skeleton = map_leaves(take_out, self.skeleton)

    def _find_caller(self, callee: Side) -> Side:
        routes = self.routes
        if not routes:
            return callee
        if routes[0] is not EXTERNAL and routes.count(routes[0]) == len(routes):
            return side_of(routes[0])
        host = host_side()
        others = [side_of(r) for r in dict.fromkeys(routes) if r not in (EXTERNAL, host.route, callee.route)]
        others = [side for side in others if side.gradients] or others
        if len(others) > 1:
            one, other = (
                f"{self.name(routes.index(side.route))} is a {side.name} tensor" for side in others[:2]
            )
            raise InteropTypeError(
                f"The arguments mix frameworks: {one} and {other}, so it is not clear which is calling. "
                "Convert one with interop.to, which leaves its gradient behind."
            )
        return others[0] if others else callee if callee.route in routes else host

    def name(self, index: int) -> str:
        path = path_of(self.skeleton, index)
        return ("args" if path.startswith("[0]") else "kwargs") + path[len("[0]") :]

    def split(self, callee: Side) -> tuple[list[Any], dict[int, Any]]:
        """The caller's dense tensors, and by index the others, which get no gradient."""
        caller, inputs, constants = self.caller, [], {}
        for index, x in enumerate(self.tensors):
            if self.routes[index] is caller.route and caller.is_dense(x):
                inputs.append(x)
            else:
                self._require_constant(index, callee)
                constants[index] = x
        return inputs, constants

    def _require_constant(self, index: int, callee: Side) -> None:
        x, route, caller = self.tensors[index], self.routes[index], self.caller
        if route is caller.route and caller.gradients and caller.gradients.tracks(x):
            raise InteropTypeError(
                f"{self.name(index)} is sparse and needs a gradient, which crosses frameworks only for dense "
                "tensors. Pass its values and indices as two arguments, or stop its gradient."
            )
        if route is callee.route and callee.gradients and describe(x, route).requires_grad:
            raise InteropTypeError(
                f"{self.name(index)} is a {callee.name} tensor that requires a gradient, but the caller is "
                f"{caller.name}, so it would get none. Pass it as a {caller.name} tensor, or detach it."
            )

    def cloned(self) -> Any:
        """(args, kwargs) for a function in the caller's own framework."""
        side = self.caller
        return fill(
            self.skeleton,
            [
                side.gradients.clone(x) if side.gradients and route is side.route else side.take(x)
                for x, route in zip(self.tensors, self.routes, strict=True)
            ],
        )


def _unbox(leaf: Any) -> tuple[Any, Route]:
    """Layer libraries box a weight in their own variable. Read as an array, it would lose its gradient."""
    value = getattr(leaf, "value", None)
    route = route_of_type(type(value))
    return (value, route) if route and side_of(route).gradients else (leaf, EXTERNAL)
