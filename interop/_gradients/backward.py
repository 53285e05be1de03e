"""The backward pass of one call."""

from collections.abc import Container, Sequence
from typing import Any

from interop._gradients.contract import Pullback
from interop._gradients.handover import Form, Side, give_back, host_side


class Backward:
    """The callee's pull-back, on the caller's tensors. It undoes the forward pass's narrowing and moves."""

    __slots__ = ("callee", "caller", "inputs", "outputs", "pullback", "strangers")

    def __init__(
        self,
        pullback: Pullback,
        caller: Side,
        inputs: list[Form | None],
        callee: Side,
        outputs: list[Form],
        strangers: Container[int],
    ) -> None:
        """`inputs` has None for those not wanted. `strangers` are results that the callee did not make."""
        self.pullback, self.caller, self.callee = pullback, caller, callee
        self.inputs, self.outputs, self.strangers = inputs, outputs, strangers

    def __call__(self, cotangents: Sequence[Any], *, host: bool = False) -> list[Any]:
        callee, side = self.callee, host_side() if host else self.caller
        if self.strangers:
            cotangents = [c for index, c in enumerate(cotangents) if index not in self.strangers]
        seeds = []
        for seed, (dtype, device) in zip(cotangents, self.outputs, strict=True):
            if seed is not None:
                seed = callee.take(side.densified(seed), side.cast_to(dtype, seed), device, copy=host)
            seeds.append(seed)
        gradients = self.pullback(seeds)
        given: list[Any] = [None] * len(gradients)
        for index, form in enumerate(self.inputs):
            if form is not None:
                gradients[index] = callee.densified(gradients[index])
                cast, device = callee.cast_to(form[0], gradients[index]), None if host else form[1]
                given[index] = give_back(gradients, index, callee, side, self.pullback, cast, device)
        return given
