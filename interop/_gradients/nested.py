"""Runs a function again, and differentiates it as often as needed within its own framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._convert.exports import host_array
from interop._gradients.handover import Form, Side
from interop._gradients.recording import Recording, spread
from interop._gradients.untraced import Prepare
from interop._protocol.gradients import Gradients

# In these, None is a constant or zeros, and the flag says that nothing will differentiate the result.
Pull = Callable[[Sequence[Any], bool], list[Any]]
# The function or a derivative within the callee. It gives its outputs, and the gradients of the probe.
Native = Callable[[Sequence[Tensor], bool], tuple[list[Any], list[Any]]]
# The same from its inputs and which of them are wanted, with the pull-back to those between the two.
Linearize = Callable[[Sequence[Any], Sequence[bool]], tuple[list[Any], Pull, list[Any]]]


@dataclass(frozen=True)
class Step:
    """One differentiation. Its operation takes `residuals` tensors, and then its vectors."""

    is_reverse: bool
    inputs: tuple[bool, ...]  # of what it differentiates: those that get a gradient, or have a tangent
    outputs: tuple[bool, ...]  # those that have a cotangent, or get a tangent
    residuals: int


def differentiate(
    steps: Sequence[Step], recording: Recording, prepare: Prepare, inputs: Sequence[Tensor]
) -> tuple[list[Any], list[Array]]:
    """The last step's results, and the gradients of the probe in this run."""
    callee, gradients = recording.callee, recording.require_differentiable()
    taken, function = prepare()
    # Each vector has to have the dtype and the place that the callee gives its partner.
    input_forms: list[Form | None] = list(map(callee.form_of, taken))
    output_forms = recording.output_forms()
    linearize = partial(_linearize_call, gradients, recording, function)
    for step in steps:
        forms = list(
            compress(output_forms, step.outputs) if step.is_reverse else compress(input_forms, step.inputs)
        )
        vectors = inputs[step.residuals : step.residuals + len(forms)]
        unused = [None] * (step.residuals - len(taken))  # an earlier operation's outputs, and its ticket
        output_forms = list(
            compress(input_forms, step.inputs) if step.is_reverse else compress(output_forms, step.outputs)
        )
        taken = [
            *taken,
            *unused,
            *(form and callee.take(x, *form, copy=True) for x, form in zip(vectors, forms, strict=True)),
        ]
        input_forms = [*input_forms, *unused, *forms]
        native = partial(_apply, gradients, callee, linearize, step)
        linearize = partial(_linearize_derivative, gradients, native)
    outputs, probed = native(taken, True)
    return outputs, [host_array(callee.densified(x)) for x in probed]


def _vjp(
    gradients: Gradients, fn: Callable[[list[Any]], list[Any]], inputs: Sequence[Any], wanted: Sequence[bool]
) -> tuple[list[Any], Pull]:
    """`nested_vjp`, for lists that may hold None."""
    given, made = [x is not None for x in inputs], list[bool]()

    def dense(tensors: Sequence[Tensor]) -> list[Tensor]:
        outputs = fn(spread(given, tensors))
        made[:] = [y is not None for y in outputs]
        return list(compress(outputs, made))

    if not any(compress(wanted, given)):
        return fn(list(inputs)), lambda cotangents, final: [None] * sum(wanted)
    outputs, pull = gradients.nested_vjp(dense, list(compress(inputs, given)), list(compress(wanted, given)))

    def pull_wanted(cotangents: Sequence[Any], final: bool) -> list[Any]:
        return list(compress(spread(given, pull(list(compress(cotangents, made)), final)), wanted))

    return spread(made, outputs), pull_wanted


def _linearize_call(
    gradients: Gradients, recording: Recording, function: Any, inputs: Sequence[Any], wanted: Sequence[bool]
) -> tuple[list[Any], Pull, list[Any]]:
    outputs, pull = _vjp(gradients, lambda tensors: recording.placed(function(tensors)), inputs, wanted)
    return outputs, pull, pull(recording.placed(recording.probe()), True)


def _linearize_derivative(
    gradients: Gradients, native: Native, inputs: Sequence[Any], wanted: Sequence[bool]
) -> tuple[list[Any], Pull, list[Any]]:
    counts = []

    def with_probe(tensors: list[Any]) -> list[Any]:
        outputs, probed = native(tensors, False)
        counts.append((len(outputs), len(probed)))
        return [*outputs, *probed]  # as outputs, since they may be tracers

    both, pull = _vjp(gradients, with_probe, inputs, wanted)
    ((count, extra),) = counts
    return both[:count], lambda seeds, final: pull([*seeds, *[None] * extra], final), both[count:]


def _ones_like(callee: Side, y: Tensor) -> Tensor:
    return callee.take(np.ones(tuple(y.shape), np.float32), *callee.form_of(y), copy=True)


def _apply(
    gradients: Gradients, callee: Side, linearize: Linearize, step: Step, tensors: Sequence[Any], final: bool
) -> tuple[list[Any], list[Any]]:
    outputs, pull, probed = linearize(tensors[: len(step.inputs)], step.inputs)
    vectors = tensors[step.residuals :]
    if step.is_reverse:
        return pull(spread(step.outputs, vectors), final), probed
    # A pull-back is linear, so its own pull-back at any point is the push-forward.
    points = [
        _ones_like(callee, y) if wanted and y is not None else None
        for y, wanted in zip(outputs, step.outputs, strict=True)
    ]
    _, push = _vjp(gradients, lambda seeds: pull(seeds, False), points, step.outputs)
    return push(vectors, final), probed
