"""What a wrapped call has to know about the program that it is compiled into."""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

# Under a gradient, these move what does not depend on a scan's steps out of its loop.
_HOISTING = {"_scan_known_hoisting", "_scan_partial_eval_custom"}
_top_trace = getattr(jax.extend.core, "find_top_trace", None)
_counted: WeakKeyDictionary[Any, Counter[Any]] = WeakKeyDictionary()


def _frames() -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame := frame.f_back:
        yield frame


def is_staging() -> bool:
    """Whether even an operation on constants goes into a program."""
    if _top_trace and type(_top_trace(())).__name__ == "EvalTrace":  # quicker than the trial below
        return False
    # Not a function of jax.numpy, whose cache would get an entry for each eager gradient.
    return isinstance(jax.lax.bitwise_not(True), jax.core.Tracer)


def is_hoisting() -> bool:
    return any(frame.f_code.co_name in _HOISTING for frame in _frames())


def runs_in_program(weigh: Callable[[Any], tuple[Hashable, int] | None]) -> Counter[Any]:
    """How often the program that is being lowered runs each thing. `weigh` finds one in an equation."""
    lowering = next((f for f in _frames() if f.f_code.co_name == "lower_jaxpr_to_module"), None)
    return _runs(lowering.f_locals.get("jaxpr"), weigh) if lowering else Counter()


def _runs(program: Any, weigh: Callable[[Any], tuple[Hashable, int] | None]) -> Counter[Any]:
    if isinstance(program, tuple):  # the branches of a condition
        return sum((_runs(branch, weigh) for branch in program), Counter())
    if not isinstance(program, Jaxpr | ClosedJaxpr):
        return Counter()
    if program not in _counted:
        counts: Counter[Any] = Counter()
        for equation in program.eqns:
            if found := weigh(equation):
                counts[found[0]] += found[1]
            steps = equation.params["length"] if equation.primitive.name == "scan" else 1
            for key, count in _runs(tuple(equation.params.values()), weigh).items():
                counts[key] += count * steps
        _counted[program] = counts
    return _counted[program]
