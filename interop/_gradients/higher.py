"""Forward mode and higher derivatives, checked against what the recorded first derivative implies.

A framework may take a derivative that it lacks for zeros. A gradient is linear in its cotangent, and any
higher derivative is symmetric, so a missing term shows as a breach of one or the other.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropError, InteropModeError, summary
from interop._convert.exports import host_array
from interop._gradients.handover import is_inexact
from interop._gradients.nested import Step, differentiate
from interop._gradients.recording import Recording, spread
from interop._gradients.untraced import Prepare

_ROWS = 1024  # the most elements of output for which forward mode is made up of reverse passes


def higher_derivative(
    steps: Sequence[Step], recording: Recording, inputs: Sequence[Tensor], device: str | None
) -> list[Any]:
    """`inputs` are the call's, and then each step's residuals and vectors."""
    gradients, first = recording.require_differentiable(), steps[0]
    is_hessian = [step.is_reverse for step in steps] == [True, False]
    try:
        with recording.again(inputs, device) as prepare:
            results = None
            if not is_hessian:
                results = _directly(recording, prepare, steps, inputs, device)
            elif not gradients.omits_derivatives:
                with suppress(NotImplementedError, FloatingPointError):
                    results = _directly(recording, prepare, steps, inputs, device)
            if results is None:
                results = _push_by_symmetry(recording, prepare, steps, inputs, device)
            if gradients.omits_derivatives:
                _require_consistent(recording, prepare, len(steps), inputs, device)
    except InteropError:
        raise
    except Exception as error:
        rows = sum(map(math.prod, recording.shapes))
        if len(steps) > 1 or rows > _ROWS or any("complex" in form[0] for form in recording.outputs):
            raise InteropModeError(
                f"{recording.callee.name} cannot differentiate the gradient of "
                f"{recording.call.function.name} ({summary(error)}), which forward mode and higher "
                "derivatives need.",
                "Use a first derivative in reverse mode, or write that operation from simpler ones.",
            ) from error
        results = _push_by_rows(recording, first, inputs, device)
        recording.probed(inputs, device)
    recording.require_traced(first.outputs, recording.findings.get("is unreached", False), inputs, device)
    return results


def _on_host(recording: Recording, tensors: Sequence[Any]) -> list[Any]:
    return [None if x is None else host_array(recording.callee.densified(x)) for x in tensors]


def _directly(
    recording: Recording,
    prepare: Prepare,
    steps: Sequence[Step],
    inputs: Sequence[Tensor],
    device: str | None,
) -> list[Any]:
    results, probed = differentiate(steps, recording, prepare, inputs)
    recording.require_repeat(probed, steps[0].inputs, inputs, device)
    # A third pass may divide zero by zero where the derivative is finite. A forward step takes two.
    passes = sum(1 if step.is_reverse else 2 for step in steps)
    if passes > 2 and any(np.isnan(x).any() for x in _on_host(recording, results) if x is not None):
        vectors = (host_array(x) for x in inputs[steps[0].residuals :] if x is not None)
        if all(np.isfinite(x).all() for x in (*probed, *vectors)):
            raise FloatingPointError("it gives NaN")
    return results


def _push_by_symmetry(
    recording: Recording,
    prepare: Prepare,
    steps: Sequence[Step],
    inputs: Sequence[Tensor],
    device: str | None,
) -> list[Any]:
    """The tangent of a gradient from two reverse passes. Forward mode would take a third, which few have."""
    pull, push = steps
    count, end = len(pull.inputs), len(push.inputs)
    tangents = spread(push.inputs, inputs[push.residuals :])
    moved, terms = push.inputs[:count], []
    if any(moved):
        targets = (*pull.inputs, *[False] * (end - count))
        twice = replace(pull, inputs=moved), Step(True, targets, (True,) * sum(moved), end)
        found, probed = differentiate(twice, recording, prepare, [*inputs[:end], *compress(tangents, moved)])
        recording.require_repeat(probed, moved, inputs, device)
        terms.append(_on_host(recording, found))
    seeds = spread(pull.outputs, tangents[pull.residuals :])
    if any(seed is not None for seed in seeds):
        terms.append(list(map(host_array, compress(recording.pull(seeds, inputs, device), pull.inputs))))
    if not terms:
        return [None] * sum(push.outputs)
    sums = [[x for x in column if x is not None] for column in zip(*terms, strict=True)]
    return list(
        compress([np.asarray(sum(found[1:], found[0])) if found else None for found in sums], push.outputs)
    )


def _push_by_rows(
    recording: Recording, step: Step, inputs: Sequence[Tensor], device: str | None
) -> list[Any]:
    callee, tangents = recording.callee, list(map(host_array, inputs[step.residuals :]))

    def element(output: int, at: tuple[int, ...]) -> Any:
        unit = np.zeros(tuple(recording.shapes[output]), np.float32)
        unit[at] = 1
        seeds: list[Any] = [None] * len(recording.outputs)
        seeds[output] = callee.take(unit, *recording.outputs[output], copy=True)
        row = compress(recording.on_host(recording.pull_own(seeds, inputs, device)), step.inputs)
        return _products(list(row), tangents).sum()

    results = [
        np.reshape([element(output, at) for at in np.ndindex(*shape)], tuple(shape))
        if is_inexact(form[0])
        else None
        for output, (shape, form) in enumerate(zip(recording.shapes, recording.outputs, strict=True))
    ]
    return list(compress(recording.placed(results), step.outputs))


def _products(ones: Sequence[Any], others: Sequence[Any]) -> Array:
    """The terms of a real inner product, in which None stands for zeros."""
    pairs = [(a, b) for a, b in zip(ones, others, strict=True) if a is not None and b is not None]
    with np.errstate(all="ignore"):
        terms = [(np.asarray(a, np.complex128).conj() * np.asarray(b, np.complex128)).real for a, b in pairs]
    return np.concatenate([np.zeros(0), *map(np.ravel, terms)])


def _require_consistent(
    recording: Recording,
    prepare: Prepare,
    order: int,
    inputs: Sequence[Tensor],
    device: str | None,
) -> None:
    wanted, finding = tuple(recording.wanted), f"is consistent {order}"
    if finding not in recording.findings:
        probe = recording.placed(recording.probe())
        used, count = tuple(seed is not None for seed in probe), len(wanted)
        seeds = list(compress(probe, used))
        gradient = list(compress(recording.probed(inputs, device), wanted))
        # The derivative of that gradient, with respect to its cotangents and perhaps to the inputs.
        moving = (*(flag and order > 1 for flag in wanted), *[True] * len(seeds))
        steps = Step(True, wanted, used, count), Step(True, moving, (True,) * len(gradient), len(moving))
        random, split = np.random.default_rng(1), sum(moving[:count])
        u, v = ([np.asarray(random.normal(size=g.shape)) for g in gradient] for _ in range(2))

        def along(vectors: list[Array], chain: Sequence[Step] = steps) -> list[Any]:
            found, _ = differentiate(chain, recording, prepare, [*inputs[:count], *seeds, *vectors])
            return _on_host(recording, found)

        by_u, size = along(u), _products(gradient, u)
        sides = [(_products(by_u[split:], list(map(host_array, seeds))), size)]
        if order > 1:
            sides.append((_products(by_u[:split], v), _products(along(v)[:split], u)))
        if order > 2:
            ends = (len(moving) + index * len(u) for index in range(order - 1))
            tower = (Step(True, (*wanted, *[False] * (end - count)), (True,) * len(u), end) for end in ends)
            chain, rest = (steps[0], *tower), u * (order - 2)
            outermost = _products(along([*rest, *u], chain), v)
            sides += [(outermost, _products(along(moved, chain), u)) for moved in ([*v, *rest], [*rest, *v])]
        is_narrow = any(form and form[0].endswith("16") for form in (*recording.inputs, *recording.outputs))
        with np.errstate(all="ignore"):  # a NaN is no evidence either way
            recording.findings[finding] = not any(
                abs(a.sum() - b.sum())
                > (0.2 if is_narrow else 1e-3) * np.linalg.norm([*map(np.linalg.norm, (a, b, size))])
                for a, b in sides
            )
    if not recording.findings[finding]:
        raise ArithmeticError("it leaves out a term")
