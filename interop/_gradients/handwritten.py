"""The argument `vjp`: a pull-back that the user wrote."""

from collections.abc import Callable, Sequence
from typing import Any

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropGradientError, type_name
from interop._convert import classify
from interop._core import to
from interop._gradients.run import Run
from interop._protocol.gradients import Pullback
from interop._trees.containers import children, is_container, step_name
from interop._trees.walk import Slot, fill, flatten

_FORM = "Return a tuple with a gradient or None for each positional argument."


def vjp_by_hand(vjp: Callable[..., Any], run: Run) -> tuple[list[Tensor], Pullback | None]:
    """In place of `run.vjp`."""
    callee, taken = run.callee, list(map(run.take, run.inputs))
    if not run.is_recorded:
        return run(taken), None
    # Copies, since the function may write to its own.
    arguments = run.arguments()
    (args, kwargs), leaves = arguments.skeleton, [callee.take(x) for x in arguments.leaves(taken)]
    own, results = run(taken), run.results
    outputs = results.leaves(own)
    # The arrays of a traced sparse argument have no Slots. Nothing reads their gradients, so any will do.
    slots = arguments.passed.pick(range(len(leaves)))
    arrays = run.wanted.pick([None] * len(slots) + taken[len(slots) :])
    slots = run.wanted.pick(slots)

    def gradient_of(slot: int, found: dict[int, tuple[str, Any]]) -> Tensor:
        if slot not in found:
            return callee.filled_like(leaves[slot], 0)
        gradient, shape = to(found[slot][1], callee.name), tuple(leaves[slot].shape)
        if not classify(gradient, numeric=True) or tuple(gradient.shape) != shape:
            raise InteropGradientError(
                f"vjp= gave a gradient of shape {tuple(getattr(gradient, 'shape', ()))} for "
                f"{found[slot][0]}, whose shape is {shape}.",
                "Sum it over the axes that were broadcast.",
            )
        return gradient

    def pullback(cotangents: Sequence[Tensor]) -> list[Tensor]:
        if any(type(leaf) is Slot and leaf.index in slots for leaf in flatten(kwargs)):
            raise InteropGradientError(
                "A keyword argument needs a gradient, and vjp= gives those of positional ones.",
                "Pass it by position.",
            )
        pairs = zip(results.passed.pick(outputs), cotangents, strict=True)
        seeds = results.passed.merge([callee.filled_like(y, 0) if c is None else c for y, c in pairs])
        returned = vjp(
            fill(args, [callee.take(x) for x in leaves]),  # copies, since it may be called again
            fill(results.skeleton, [callee.take(y) for y in outputs]),
            fill(results.skeleton, seeds),
        )
        if not isinstance(returned, tuple | list):
            raise InteropGradientError(f"vjp= gave a {type_name(returned)}.", _FORM)
        found = _by_slot(args, returned, "args")
        return [gradient_of(slot, found) for slot in slots] + arrays[len(slots) :]

    return own, pullback


def _by_slot(skeleton: Tree, gradient: Any, path: str) -> dict[int, tuple[str, Any]]:
    """The path and the gradient of each tensor that has been given one."""
    if gradient is None or not any(type(leaf) is Slot for leaf in flatten(skeleton)):
        return {}
    if type(skeleton) is Slot:
        return {skeleton.index: (path, gradient)}
    parts, given = children(skeleton), children(gradient) if is_container(gradient) else None
    if given is None or given.keys() != parts.keys():
        raise InteropGradientError(
            f"vjp= gave a {type_name(gradient)} that does not have the entries of {path}, {list(parts)}.",
            _FORM,
        )
    found: dict[int, tuple[str, Any]] = {}
    for key, part in parts.items():
        found |= _by_slot(part, given[key], path + step_name(skeleton, key))
    return found
