"""A result that has no path to the inputs gets zeros only if that is known to be right."""

import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropError, InteropGradientError
from interop._core import to
from interop._gradients.handover import is_inexact
from interop._gradients.run import Function, Run

_NUDGE = 2.0**-5  # which bfloat16 can still tell from nothing


def lost_gradient_error(function: Function, result: str) -> InteropError:
    return InteropGradientError(
        f"{result} of {function.name} may depend on the arguments, but {function.backend} has no gradient "
        "for it. It was computed outside that framework, or by an operation that has no derivative.",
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


def stays_inside(run: Run) -> bool:
    """Whether no value leaves the framework, so that it has stopped any gradient on purpose."""
    callee, gradients, reads = run.callee, run.callee.gradients, []
    if gradients is None:
        return False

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
            return run(tensors)
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            getattr(profiler, "enable", lambda: None)()  # cProfile's is not a function

    fn, inputs = watched if gradients.reading_methods else run, list(map(run.take, run.inputs))
    return gradients.stops_on_purpose(fn, inputs, run.wanted) and not any(reads)


def _nudged(run: Run, random: np.random.Generator, x: Tensor) -> Tensor:
    values = run.callee.values_of(x := run.take(x))
    step = random.uniform(0.5, 1, values.shape) * _NUDGE
    with np.errstate(all="ignore"):
        moved = values * (1 - step) + (values == 0) * step
    return run.callee.take(np.asarray(moved), *run.callee.form_of(x), copy=True)


def constants_among(start: Callable[[], Run], indices: Collection[int]) -> dict[int, Array]:
    """The results, of those at `indices`, that stay as they are when the wanted inputs move."""

    def results(is_moved: bool) -> dict[int, Array]:
        run = start()
        own, _ = run.vjp(partial(_nudged, run, np.random.default_rng(0)) if is_moved else None)
        found = run.results.leaves(own)
        return {index: to(found[index], "numpy", layout="dense", copy=True) for index in indices}

    before = results(False)
    try:
        after = results(True)
    except Exception:  # it took the first values and not these, so it depends on them
        return {}
    return {index: x for index, x in before.items() if x.tobytes() == after[index].tobytes()}
