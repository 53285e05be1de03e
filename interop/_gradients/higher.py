"""Forward mode and higher derivatives, checked against what the recorded first derivative implies.

A framework may take a derivative that it lacks for zeros. A gradient is linear in its cotangent, and any
higher derivative is symmetric, so a missing term shows as a breach of one or the other.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropError, InteropModeError, summary
from interop._gradients.handover import Side, is_inexact
from interop._gradients.nested import Level, differentiate
from interop._gradients.recording import Playback, Rerun
from interop._protocol.gradients import Subset

_ROWS = 1024  # the most elements of output for which forward mode is made up of reverse passes


def higher_derivative(playback: Playback, levels: Sequence[Level], vectors: Sequence[Tensor]) -> list[Any]:
    """`vectors` are the playback's tensors that follow the first level's residuals."""
    recording, first = playback.recording, levels[0]
    gradients = recording.require_differentiable()
    is_hessian = [level.is_reverse for level in levels] == [True, False]
    try:
        with playback.again() as rerun:
            results = None
            if not is_hessian:
                results = _directly(rerun, levels)
            elif not gradients.omits_derivatives:
                with suppress(NotImplementedError, FloatingPointError):
                    results = _directly(rerun, levels)
            if results is None:
                results = _push_by_symmetry(rerun, *levels)
            if gradients.omits_derivatives:
                _require_consistent(rerun, len(levels))
    except InteropError:
        raise
    except Exception as error:
        rows = sum(map(math.prod, recording.shapes))
        if len(levels) > 1 or rows > _ROWS or any("complex" in form[0] for form in recording.output_forms):
            raise InteropModeError(
                f"{recording.callee.name} cannot differentiate the gradient of "
                f"{recording.call.function.name} ({summary(error)}), which forward mode and higher "
                "derivatives need.",
                "Use a first derivative in reverse mode, or write that operation from simpler ones.",
            ) from error
        results = _push_by_rows(playback, first, vectors)
        playback.probed()
    playback.require_reached(first.outputs, recording.is_unreached)
    return results


def _on_host(side: Side, tensors: Sequence[Any]) -> list[Any]:
    return Subset.present(tensors).map(side.values_of, tensors)


def _directly(rerun: Rerun, levels: Sequence[Level]) -> list[Any]:
    playback = rerun.playback
    results, probed = differentiate(rerun, levels, rerun.inputs)
    playback.require_repeat(probed, levels[0].inputs)
    # A third pass may divide zero by zero where the derivative is finite. A forward level takes two.
    passes = sum(1 if level.is_reverse else 2 for level in levels)
    if passes > 2 and any(np.isnan(x).any() for x in _on_host(playback.callee, results) if x is not None):
        vectors = _on_host(playback.side, rerun.inputs[levels[0].residuals :])
        if all(np.isfinite(x).all() for x in (*probed, *vectors) if x is not None):
            raise FloatingPointError("it gives NaN")
    return results


def _reverse(wanted: Subset, outputs: int, residuals: int) -> Level:
    """A level that has a cotangent for every output, and wants none of the later residuals."""
    inputs = Subset([*wanted, *[False] * (residuals - len(wanted))])
    return Level(True, inputs, Subset([True] * outputs), residuals)


def _push_by_symmetry(rerun: Rerun, pull: Level, push: Level) -> list[Any]:
    """The tangent of a gradient from two reverse passes. Forward mode would take a third, which few have."""
    playback, end = rerun.playback, len(push.inputs)
    tangents = push.inputs.merge(rerun.inputs[push.residuals :])
    moved, terms = Subset(push.inputs[: len(pull.inputs)]), []
    if any(moved):
        twice = pull._replace(inputs=moved), _reverse(pull.inputs, sum(moved), end)
        found, probed = differentiate(rerun, twice, [*rerun.inputs[:end], *moved.pick(tangents)])
        playback.require_repeat(probed, moved)
        terms.append(_on_host(playback.callee, found))
    seeds = pull.outputs.merge(tangents[pull.residuals :])
    if any(Subset.present(seeds)):
        terms.append(_on_host(playback.side, pull.inputs.pick(playback.pull(seeds))))
    if not terms:
        return [None] * sum(push.outputs)
    sums = [Subset.present(column).pick(column) for column in zip(*terms, strict=True)]
    return push.outputs.pick([np.asarray(sum(found[1:], found[0])) if found else None for found in sums])


def _push_by_rows(playback: Playback, level: Level, tangents: Sequence[Tensor]) -> list[Any]:
    recording, callee, tangents = playback.recording, playback.callee, _on_host(playback.side, tangents)

    def element(output: int, at: tuple[int, ...]) -> Any:
        unit = np.zeros(tuple(recording.shapes[output]), np.float32)
        unit[at] = 1
        seeds: list[Any] = [None] * len(recording.shapes)
        seeds[output] = callee.take(unit, *recording.output_forms[output], copy=True)
        row = level.inputs.pick(recording.wanted.merge(playback.pull_own(seeds)))
        return _products(_on_host(callee, row), tangents).sum()

    results = [
        np.reshape([element(output, at) for at in np.ndindex(*shape)], tuple(shape))
        if is_inexact(form[0])
        else None
        for output, (shape, form) in enumerate(zip(recording.shapes, recording.output_forms, strict=True))
    ]
    return level.outputs.pick(recording.in_callers_order(results))


def _products(ones: Sequence[Any], others: Sequence[Any]) -> Array:
    """The terms of a real inner product, in which None stands for zeros."""
    pairs = [(a, b) for a, b in zip(ones, others, strict=True) if a is not None and b is not None]
    with np.errstate(all="ignore"):
        terms = [(np.asarray(a, np.complex128).conj() * np.asarray(b, np.complex128)).real for a, b in pairs]
    return np.concatenate([np.zeros(0), *map(np.ravel, terms)])


def _require_consistent(rerun: Rerun, order: int) -> None:
    found = rerun.playback.recording.is_consistent
    if order not in found:
        found[order] = _is_consistent(rerun, order)
    if not found[order]:
        raise ArithmeticError("it leaves out a term")


def _is_consistent(rerun: Rerun, order: int) -> bool:
    recording, callee = rerun.playback.recording, rerun.playback.callee
    wanted, count = recording.wanted, len(recording.wanted)
    probe, gradient = recording.in_callers_order(recording.probe()), rerun.playback.probed()
    used = Subset.present(probe)
    seeds, first = used.pick(probe), Level(True, wanted, used, count)
    # The derivative of that gradient, with respect to its cotangents and perhaps to the inputs.
    moving = Subset([*(flag and order > 1 for flag in wanted), *[True] * len(seeds)])
    levels = first, _reverse(moving, len(gradient), len(moving))
    random, split = np.random.default_rng(1), sum(moving[:count])
    u, v = ([np.asarray(random.normal(size=g.shape)) for g in gradient] for _ in range(2))

    def along(vectors: list[Array], chain: Sequence[Level] = levels) -> list[Any]:
        return _on_host(callee, differentiate(rerun, chain, [*rerun.inputs[:count], *seeds, *vectors])[0])

    by_u, size = along(u), _products(gradient, u)
    sides = [(_products(by_u[split:], _on_host(callee, seeds)), size)]
    if order > 1:
        sides.append((_products(by_u[:split], v), _products(along(v)[:split], u)))
    if order > 2:
        tower = (_reverse(wanted, len(u), len(moving) + index * len(u)) for index in range(order - 1))
        chain, rest = (first, *tower), u * (order - 2)
        outermost = _products(along([*rest, *u], chain), v)
        sides += [(outermost, _products(along(moved, chain), u)) for moved in ([*v, *rest], [*rest, *v])]
    is_narrow = any(form[0].endswith("16") for form in (*recording.input_forms, *recording.output_forms))
    with np.errstate(all="ignore"):  # a NaN is no evidence either way
        return not any(
            abs(a.sum() - b.sum())
            > (0.2 if is_narrow else 1e-3) * np.linalg.norm([*map(np.linalg.norm, (a, b, size))])
            for a, b in sides
        )
