"""Runs a function again, and differentiates it as often as needed within its own framework."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from interop._base.aliases import Array, Tensor
from interop._gradients.handover import Side
from interop._gradients.recording import Recording, Rerun
from interop._gradients.run import Run
from interop._protocol.gradients import Subset

# In these, None is a constant or zeros, and the flag says that nothing will differentiate the result.
Pull = Callable[[Sequence[Any], bool], list[Any]]
# The function or a derivative within the callee. It gives its outputs, and the gradients of the probe.
Evaluate = Callable[[Sequence[Tensor], bool], tuple[list[Any], list[Any]]]
# The same from its inputs and which of them are wanted, with the pull-back to those between the two.
Linearize = Callable[[Sequence[Any], Subset], tuple[list[Any], Pull, list[Any]]]


class Level(NamedTuple):
    """One differentiation. Its operation takes `residuals` tensors, and then its vectors."""

    is_reverse: bool
    inputs: Subset  # of what it differentiates: those that get a gradient, or have a tangent
    outputs: Subset  # those that have a cotangent, or get a tangent
    residuals: int


def differentiate(
    rerun: Rerun, levels: Sequence[Level], inputs: Sequence[Tensor]
) -> tuple[list[Any], list[Array]]:
    """The last level's results, and the gradients of the probe in this run."""
    run, recording = rerun.start(), rerun.playback.recording
    callee, taken = run.callee, list(map(run.take, run.inputs))
    # Each vector has to have the dtype and the place that the callee gives its partner.
    input_forms: list[Any] = list(map(callee.form_of, taken))
    output_forms = recording.in_callers_order(recording.output_forms)
    linearize = partial(_linearize_run, run, recording)
    for level in levels:
        sides = level.outputs.pick(output_forms), level.inputs.pick(input_forms)
        forms, output_forms = sides if level.is_reverse else sides[::-1]
        vectors = zip(inputs[level.residuals : level.residuals + len(forms)], forms, strict=True)
        unused = [None] * (level.residuals - len(taken))  # an earlier operation's outputs, and its ticket
        taken += [*unused, *(form and callee.take(x, *form, copy=True) for x, form in vectors)]
        input_forms += [*unused, *forms]
        evaluate = partial(_apply, callee, linearize, level)
        linearize = partial(_linearize_derivative, callee, evaluate)
    outputs, probed = evaluate(taken, True)
    return outputs, list(map(callee.values_of, probed))


def _vjp(
    callee: Side, fn: Callable[[list[Any]], list[Any]], inputs: Sequence[Any], wanted: Subset
) -> tuple[list[Any], Pull]:
    """A nested `vjp`, for lists that may hold None."""
    moving, made = wanted & Subset.present(inputs), Subset()
    if not (any(moving) and (gradients := callee.gradients)):
        return fn(list(inputs)), lambda cotangents, final: [None] * sum(wanted)
    of_moving = moving.bind(fn, inputs, lambda x: x if x is None else gradients.clone(x))

    def dense(tensors: Sequence[Tensor]) -> list[Tensor]:
        nonlocal made
        made = Subset.present(outputs := of_moving(tensors))
        return made.pick(outputs)

    outputs, pull = callee.vjp(dense, moving.pick(inputs), nested=True)
    return made.merge(outputs), lambda seeds, final: wanted.pick(moving.merge(pull(made.pick(seeds), final)))


def _linearize_run(
    run: Run, recording: Recording, inputs: Sequence[Any], wanted: Subset
) -> tuple[list[Any], Pull, list[Any]]:
    outputs, pull = _vjp(run.callee, lambda tensors: recording.in_callers_order(run(tensors)), inputs, wanted)
    return outputs, pull, pull(recording.in_callers_order(recording.probe()), True)


def _linearize_derivative(
    callee: Side, evaluate: Evaluate, inputs: Sequence[Any], wanted: Subset
) -> tuple[list[Any], Pull, list[Any]]:
    is_output = Subset()

    def with_probe(tensors: list[Any]) -> list[Any]:
        nonlocal is_output
        outputs, probed = evaluate(tensors, False)
        is_output = Subset([True] * len(outputs) + [False] * len(probed))
        return [*outputs, *probed]  # as outputs, since they may be tracers

    both, pull = _vjp(callee, with_probe, inputs, wanted)
    outputs, probed = is_output.pick(both), is_output.drop(both)
    return outputs, lambda seeds, final: pull(is_output.merge(seeds), final), probed


def _apply(
    callee: Side, linearize: Linearize, level: Level, tensors: Sequence[Any], final: bool
) -> tuple[list[Any], list[Any]]:
    outputs, pull, probed = linearize(tensors[: len(level.inputs)], level.inputs)
    vectors = tensors[level.residuals :]
    if level.is_reverse:
        return pull(level.outputs.merge(vectors), final), probed
    # A pull-back is linear, so its own pull-back at any point is the push-forward.
    points = (level.outputs & Subset.present(outputs)).map(lambda y: callee.filled_like(y, 1), outputs)
    _, push = _vjp(callee, lambda seeds: pull(seeds, False), points, level.outputs)
    return push(vectors, final), probed
