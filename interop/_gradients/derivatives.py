"""A call's derivatives as operations of their own, so that the caller can differentiate them in turn.

The first reverse one is the recorded pull-back. Any other runs the function again, and differentiates it as
often as needed within its own framework.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.spec import Spec
from interop._gradients.handover import Side, host_side, place_of_results
from interop._gradients.higher import higher_derivative
from interop._gradients.nested import Step
from interop._gradients.recording import Recording, spread

# The recording of a call, given its residuals and, in a compiled program, the device.
Recall = Callable[[Sequence[Tensor], str | None], Recording]


@dataclass(frozen=True)
class Derivatives:
    """Those of the operation that `steps` lead to from a call."""

    caller: Side
    recall: Recall
    residuals: int
    steps: tuple[Step, ...] = ()

    def reverse(self, gradients: Sequence[Spec | None], used: Sequence[bool]) -> "Derivative":
        wanted = tuple(spec is not None for spec in gradients)
        return self._then(Step(True, wanted, tuple(used), self.residuals), gradients)

    def forward(self, given: Sequence[bool], tangents: Sequence[Spec | None]) -> "Derivative":
        wanted = tuple(spec is not None for spec in tangents)
        return self._then(Step(False, tuple(given), wanted, self.residuals), tangents)

    def _then(self, step: Step, specs: Sequence[Spec | None]) -> "Derivative":
        return Derivative(replace(self, steps=(*self.steps, step)), [spec for spec in specs if spec])


class Derivative:
    """An Operation. It records nothing, since its inputs say all that its own derivatives need."""

    batched = False

    def __init__(self, chain: Derivatives, specs: list[Spec]) -> None:
        self.chain, self.specs = chain, specs

    def forward(self, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> tuple[list[Tensor], Any]:
        outputs = self.evaluate(inputs, self.chain.caller)
        return outputs, _Pullback(self, inputs, wanted) if any(wanted) else None

    def stage(self, inputs: Sequence[Tensor], *, have_values: bool = False) -> "_Staged":
        return _Staged(self, len(inputs))

    def evaluate(
        self, inputs: Sequence[Tensor], side: Side, device: str | None = None, batch: tuple[int, ...] = ()
    ) -> list[Any]:
        """A compiled program's inputs are host arrays from its `device`."""
        first, *later = self.chain.steps
        recording = self.chain.recall(inputs[: first.residuals], device)
        if first.is_reverse and not later:
            seeds = spread(first.outputs, inputs[first.residuals :])
            return list(compress(recording.pull(seeds, inputs, device), first.inputs))
        last = self.chain.steps[-1]
        if last.is_reverse and device is None:
            places = [side.form_of(x)[1] for x in compress(inputs, last.inputs)]
        else:
            places = [place_of_results(inputs[: len(first.inputs)], side, recording.callee)] * len(self.specs)
        shapes = (
            [x.shape for x in compress(inputs, last.inputs)]
            if last.is_reverse
            else [(*batch, *spec.shape) for spec in self.specs]
        )
        results = higher_derivative(self.chain.steps, recording, inputs, device)
        return [
            side.take(np.zeros(tuple(shape), np.float32) if y is None else y, spec.dtype, place, copy=True)
            for y, spec, shape, place in zip(results, self.specs, shapes, places, strict=True)
        ]


class _Pullback:
    def __init__(self, op: Derivative, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> None:
        self.inputs, self.wanted = inputs, wanted
        self.derivatives = replace(op.chain, residuals=len(inputs))

    def __call__(
        self, cotangents: Sequence[Tensor], *, host: bool = False, inputs: Sequence[Tensor] | None = None
    ) -> list[Any]:
        caller, used = self.derivatives.caller, [c is not None for c in cotangents]
        specs = [
            Spec(None, caller.dtype_of(x), tuple(x.shape)) if want else None
            for x, want in zip(self.inputs, self.wanted, strict=True)
        ]
        op, tensors = self.derivatives.reverse(specs, used), [*self.inputs, *compress(cotangents, used)]
        return spread(
            self.wanted, op.evaluate(tensors, host_side(), "cpu") if host else op.evaluate(tensors, caller)
        )


class _Staged:
    def __init__(self, op: Derivative, count: int) -> None:
        self.op, self.specs, self.traced = op, op.specs, None
        self.derivatives = replace(op.chain, residuals=count + len(op.specs) + 1)

    def forward(
        self,
        inputs: Sequence[Tensor],
        wanted: Sequence[bool],
        device: str = "cpu",
        batch: tuple[int, ...] = (),
    ) -> list[Array]:
        return [*self.op.evaluate(inputs, host_side(), device, batch), np.full(batch, -1, np.int32)]

    def backward(
        self,
        residuals: Sequence[Tensor],
        cotangents: Sequence[Tensor],
        wanted: Sequence[bool],
        device: str = "cpu",
    ) -> list[Any]:
        specs = [
            Spec(None, x.dtype.name, x.shape) if want else None
            for x, want in zip(residuals, wanted, strict=False)
        ]
        used = [c is not None for c in cotangents]
        op = self.derivatives.reverse(specs, used)
        return spread(wanted, op.evaluate([*residuals, *compress(cotangents, used)], host_side(), device))

    def expect(self, count: int) -> None:
        """It keeps nothing between the passes."""
