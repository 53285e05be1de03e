"""A result that has no path to the inputs gets zeros only if that is known to be right."""

import sys
from collections.abc import Callable, Collection, Sequence
from types import FrameType
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropError, InteropGradientError
from interop._convert.exports import host_array
from interop._core import to
from interop._gradients.handover import Side, is_inexact

_NUDGE = 2.0**-5  # which bfloat16 can still tell from nothing
# It gives the callee's inputs, and the function from those to its own dense outputs.
Prepare = Callable[[], tuple[list[Tensor], Any]]


def untraced_error(name: str, result: str, callee: Side) -> InteropError:
    return InteropGradientError(
        f"{result} of {name} may depend on the arguments, but {callee.name} has no gradient for it. It was "
        "computed outside that framework, or by an operation that has no derivative.",
        "Give the gradient as vjp=. If there should be none, stop the gradient of that result in the caller.",
    )


def _may_convert(frame: FrameType) -> bool:
    """`to` is compiled, so a call of it shows only in the code that names it."""
    scope = frame.f_globals
    if str(scope.get("__name__")).startswith("interop."):
        return False
    named = [*(scope.get(name) for name in frame.f_code.co_names), *frame.f_locals.values()]
    package = sys.modules["interop"]
    return any(x is to or (x is package and "to" in frame.f_code.co_names) for x in named)


def stays_inside(prepare: Prepare, wanted: Sequence[bool], callee: Side) -> bool:
    """Whether no value leaves the framework, so that it has stopped any gradient on purpose."""
    gradients, reads = callee.gradients, []
    if gradients is None:
        return False
    inputs, flat = prepare()

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call" and called.__name__ in gradients.reading_methods:
            x = getattr(called, "__self__", None)
            reads.append(isinstance(x, callee.adapter.types) and is_inexact(callee.dtype_of(x)))
        elif event == "call" and _may_convert(frame):
            reads.append(True)

    def watched(tensors: Sequence[Tensor]) -> list[Tensor]:
        profiler = sys.getprofile()
        sys.setprofile(watch)
        try:
            return flat(tensors)  # type: ignore[no-any-return]
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            getattr(profiler, "enable", lambda: None)()  # cProfile's is not a function

    fn = watched if gradients.reading_methods else flat
    return gradients.stops_on_purpose(fn, inputs, wanted) and not any(reads)


def _nudged(x: Tensor, callee: Side, random: np.random.Generator) -> Tensor:
    values = host_array(x)
    step = random.uniform(0.5, 1, values.shape) * _NUDGE
    with np.errstate(all="ignore"):
        moved = values * (1 - step) + (values == 0) * step
    return callee.take(np.asarray(moved), *callee.form_of(x), copy=True)


def constants_among(
    prepare: Prepare, wanted: Sequence[bool], indices: Collection[int], callee: Side
) -> dict[int, Array]:
    """The results, of those at `indices`, that stay as they are when the wanted inputs move."""

    def results(moved: Sequence[bool]) -> dict[int, Array]:
        (inputs, flat), random = prepare(), np.random.default_rng(0)
        inputs = [_nudged(x, callee, random) if m else x for x, m in zip(inputs, moved, strict=True)]
        own = callee.gradients.vjp(flat, inputs, wanted)[0] if callee.gradients else flat(inputs)
        found = flat.with_foreign(own)
        return {index: to(found[index], "numpy", layout="dense", copy=True) for index in indices}

    before = results([False] * len(wanted))
    try:
        after = results(wanted)
    except Exception:  # it took the first values and not these, so it depends on them
        return {}
    return {index: x for index, x in before.items() if x.tobytes() == after[index].tobytes()}
