"""Runs a function again with the random numbers of its first run, and spares its modules a second update."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from interop._gradients.handover import Side
from interop._gradients.keras import sparing_layers
from interop._gradients.twins import Twins


def random_state(callee: Side) -> Any:
    return callee.gradients.random_state() if callee.gradients else None


@contextmanager
def drawing_from(callee: Side, state: Any) -> Iterator[None]:
    """Afterwards the program draws what it would have drawn anyway."""
    gradients = callee.gradients
    if gradients is None or state is None:
        yield
        return
    current = gradients.random_state()
    gradients.set_random_state(state)
    try:
        yield
    finally:
        gradients.set_random_state(current)


@contextmanager
def repeatable(fn: Callable[..., Any], callee: Side, state: Any) -> Iterator[Callable[..., Any]]:
    """`fn` for any number of extra runs. Each starts from the random `state`, if that is known."""
    stand_in = fn
    if objects := callee.gradients and callee.gradients.module_objects:

        def is_part(node: Any) -> bool:
            return isinstance(node, objects.module_type) and objects.is_copyable(node)

        def own(leaf: Any, name: str) -> Any:
            is_state = isinstance(leaf, objects.tensor_type) and not objects.has_gradient(leaf)
            return objects.clone(leaf) if is_state else leaf

        stand_in = Twins(is_part, own, {}).of(fn)

    def again(*args: Any, **kwargs: Any) -> Any:
        with drawing_from(callee, state):
            return stand_in(*args, **kwargs)

    again.__name__ = getattr(fn, "__name__", type(fn).__name__)
    with sparing_layers(fn):
        yield again
