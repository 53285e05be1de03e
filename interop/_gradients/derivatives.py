"""A call's derivatives as operations of their own, so that the caller can differentiate them in turn.

The first reverse one is the recorded pull-back. Any other runs the function again, and differentiates it as
often as needed within its own framework.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.spec import Spec
from interop._gradients.handover import Side, host_side, place_of_results
from interop._gradients.higher import higher_derivative
from interop._gradients.nested import Level
from interop._gradients.recording import Playback, Recording
from interop._protocol.gradients import Subset

NO_TICKET = -1


@dataclass(frozen=True)
class Derivatives:
    """Those of the operation that `levels` lead to from a call."""

    caller: Side
    # The recording of the call, given its residuals and, in a compiled program, the device.
    recall: Callable[[Sequence[Tensor], str | None], Recording]
    residuals: int
    levels: tuple[Level, ...] = ()

    def reverse(self, gradients: Sequence[Spec | None], used: Sequence[bool]) -> "Derivative":
        return self._then(Level(True, Subset.present(gradients), Subset(used), self.residuals), gradients)

    def forward(self, given: Sequence[bool], tangents: Sequence[Spec | None]) -> "Derivative":
        return self._then(Level(False, Subset(given), Subset.present(tangents), self.residuals), tangents)

    def _then(self, level: Level, specs: Sequence[Spec | None]) -> "Derivative":
        return Derivative(replace(self, levels=(*self.levels, level)), [spec for spec in specs if spec])

    def pull(
        self, residuals: Sequence[Tensor], cotangents: Sequence[Tensor], wanted: Subset, device: str | None
    ) -> list[Any]:
        """The reverse one, evaluated at once."""
        side, used = host_side() if device else self.caller, Subset.present(cotangents)
        op = self.reverse(wanted.map(lambda x: Spec(None, side.dtype_of(x), x.shape), residuals), used)
        return wanted.merge(op.evaluate([*residuals, *used.pick(cotangents)], device))


class Derivative:
    """An Operation. It records nothing, since its inputs say all that its own derivatives need."""

    batched = False

    def __init__(self, chain: Derivatives, specs: list[Spec]) -> None:
        self.chain, self.specs = chain, specs

    def forward(self, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> tuple[list[Tensor], Any]:
        return self.evaluate(inputs), _Pullback(self, inputs, Subset(wanted)) if any(wanted) else None

    def stage(self, inputs: Sequence[Tensor], *, have_values: bool = False) -> "StagedOperation":
        return _StagedDerivative(self, len(inputs))

    def evaluate(
        self, inputs: Sequence[Tensor], device: str | None = None, batch: tuple[int, ...] = ()
    ) -> list[Any]:
        """`inputs` are the call's, and then each level's residuals and vectors.

        A compiled program's are host arrays from its `device`.
        """
        levels = self.chain.levels
        first, last = levels[0], levels[-1]
        playback = Playback(self.chain.recall(inputs[: first.residuals], device), inputs, device)
        side, vectors = playback.side, inputs[first.residuals :]
        if first.is_reverse and len(levels) == 1:
            return first.inputs.pick(playback.pull(first.outputs.merge(vectors)))
        if last.is_reverse and device is None:
            places = [side.form_of(x)[1] for x in last.inputs.pick(inputs)]
        else:
            places = [place_of_results(inputs[: len(first.inputs)], side, playback.callee)] * len(self.specs)
        if last.is_reverse:
            shapes = [x.shape for x in last.inputs.pick(inputs)]
        else:
            shapes = [(*batch, *spec.shape) for spec in self.specs]
        results = higher_derivative(playback, levels, vectors)
        return [
            side.take(np.zeros(tuple(shape), np.float32) if y is None else y, spec.dtype, place, copy=True)
            for y, spec, shape, place in zip(results, self.specs, shapes, places, strict=True)
        ]


class _Pullback:
    def __init__(self, op: Derivative, inputs: Sequence[Tensor], wanted: Subset) -> None:
        self.inputs, self.wanted = inputs, wanted
        self.derivatives = replace(op.chain, residuals=len(inputs))

    def __call__(self, cotangents: Sequence[Tensor], *, inputs: Sequence[Tensor] | None = None) -> list[Any]:
        return self.derivatives.pull(self.inputs, cotangents, self.wanted, None)


class StagedOperation(ABC):
    """The two passes of Gradients.Staged, for a call or a derivative."""

    specs: list[Spec]
    traced: Any = None

    @property
    @abstractmethod
    def derivatives(self) -> Derivatives: ...

    @abstractmethod
    def run(
        self, inputs: Sequence[Array], wanted: Subset, device: str, batch: tuple[int, ...]
    ) -> tuple[list[Array], int]:
        """The outputs and the ticket."""

    def forward(
        self,
        inputs: Sequence[Array],
        wanted: Sequence[bool],
        device: str = "cpu",
        batch: tuple[int, ...] = (),
    ) -> list[Array]:
        outputs, ticket = self.run(inputs, Subset(wanted), device, batch)
        return [*outputs, np.full(batch, ticket, np.int32) if batch else np.array(ticket, np.int32)]

    def backward(
        self,
        residuals: Sequence[Array],
        cotangents: Sequence[Any],
        wanted: Sequence[bool],
        device: str = "cpu",
    ) -> list[Any]:
        return self.derivatives.pull(residuals, cotangents, Subset(wanted), device)

    def expect(self, count: int) -> None:  # noqa: B027
        """Only a call keeps anything between the passes."""


class _StagedDerivative(StagedOperation):
    def __init__(self, op: Derivative, count: int) -> None:
        self.op, self.specs, self.count = op, op.specs, count

    @property
    def derivatives(self) -> Derivatives:
        return replace(self.op.chain, residuals=self.count + len(self.specs) + 1)

    def run(
        self, inputs: Sequence[Array], wanted: Subset, device: str, batch: tuple[int, ...]
    ) -> tuple[list[Array], int]:
        return self.op.evaluate(inputs, device, batch), NO_TICKET
