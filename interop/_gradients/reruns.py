"""Runs a function again as it ran the first time, and tells whether the two runs gave the same."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropError, InteropGradientError
from interop._base.object_copies import ObjectCopier
from interop._gradients.handover import Side
from interop._integrations.keras import sparing_layers

_COLUMNS = 61  # a prime, so that the columns do not follow a tensor's own axes
Sketch = list[tuple[Array, float]]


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
    """`fn` for extra runs, which spare its modules another update. Each starts from the random `state`."""
    copy = fn
    if objects := callee.gradients and callee.gradients.module_objects:

        def is_part(node: Any) -> bool:
            return isinstance(node, objects.module_type) and objects.is_copyable(node)

        def own(leaf: Any, name: str) -> Any:
            is_state = isinstance(leaf, objects.tensor_type) and not objects.has_gradient(leaf)
            return objects.clone(leaf) if is_state else leaf

        copy = ObjectCopier(is_part, own, {}).of(fn)

    def again(*args: Any, **kwargs: Any) -> Any:
        with drawing_from(callee, state):
            return copy(*args, **kwargs)

    again.__name__ = getattr(fn, "__name__", type(fn).__name__)
    with sparing_layers(fn):
        yield again


def _tolerance(values: Array) -> float:
    return {64: 1e-12, 32: 1e-5}.get(values.real.dtype.itemsize * 8, 1e-2)


def repeats(before: Any, after: Any) -> bool:
    """Equal, but for the rounding of sums that are taken in another order."""
    if before is None or np.array_equal(before, after):
        return True
    before, after = np.asarray(before), np.asarray(after)
    if before.shape != after.shape or before.dtype.kind in "biu":
        return False
    tolerance = _tolerance(before)
    before, after = before.astype(np.complex128), after.astype(np.complex128)
    with np.errstate(all="ignore"):
        typical = np.abs(before[np.isfinite(before)])
        floor = tolerance * np.median(typical) if typical.size else 0
        return bool(np.allclose(before, after, tolerance, floor, equal_nan=True))


def sketch(side: Side, tensors: Sequence[Tensor]) -> Sketch:
    """A few sums for each whole, dense tensor, and the rounding that they may show."""
    found = []
    for values in (side.values_of(x) for x in tensors if side.is_dense(x) and not side.placement_of(x)):
        flat, wide = values.reshape(-1), np.complex128 if values.dtype.kind == "c" else np.float64
        end = flat.size - flat.size % _COLUMNS
        with np.errstate(all="ignore"):
            sums = np.concatenate([flat[:end].reshape(-1, _COLUMNS).sum(0, wide), flat[end:].astype(wide)])
            size = np.linalg.norm(sums[np.isfinite(sums)]) / max(1, sums.size) ** 0.5
        # Sums of many values move little when a mask does, so only the last bits may differ.
        found.append(
            (sums, 0.0 if values.dtype.kind in "biu" else float(size) * min(_tolerance(values), 1e-4))
        )
    return found


def same_sketch(before: Sketch, after: Sketch) -> bool:
    return len(before) == len(after) and all(
        a.shape == b.shape and np.allclose(a, b, 0, rounding, equal_nan=True)
        for (a, rounding), (b, _) in zip(before, after, strict=True)
    )


def unrepeatable(name: str, purpose: str, alternative: str = "") -> InteropError:
    return InteropGradientError(
        f"{name} had to be run again for {purpose} and did not repeat its results, so the gradient would be "
        "wrong.",
        "Pass its random masks or seeds as arguments, as interop.functional does for a module, and leave its "
        f"weights alone until the backward pass. {alternative}".strip(),
    )
