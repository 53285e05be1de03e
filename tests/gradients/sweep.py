"""Checks one operation in each mode against finite differences in float64."""

import contextlib
import functools
import importlib
import re
import warnings

import numpy as np
import pytest
from sweep_operations import LACKING, OPERATIONS

import interop

# Each mode, and how many times over the function's framework has to differentiate for it.
MODES = {
    "reverse": 1,
    "forward": 1,
    "reverse over reverse": 2,
    "forward over reverse": 2,
    "forward over forward": 3,
    "reverse over forward": 3,
    "reverse over reverse over reverse": 3,
}
_RANDOM = np.random.default_rng(0)
# Evenly spaced, so that no step crosses a tie or a kink.
_X, _Y, _C = _RANDOM.permutation(np.linspace(0.2113, 0.8931, 36)).reshape(3, 3, 4)
POINT, DIRECTION = np.stack([_X, _Y]), _RANDOM.uniform(-1, 1, (2, 3, 4))


def function_of(backend, expression, moving):
    """A function of x and y, stacked. One that is not `moving` is a constant, which takes other kernels."""
    m = importlib.import_module("jax.numpy" if backend == "jax" else backend)
    nn = importlib.import_module(backend).nn

    def fn(z):
        x, y, c, i = interop.to((_X, _Y, _C, np.array([2, 0, 2])), backend, copy=True)
        names = {"x": z[0] if "x" in moving else x, "y": z[1] if "y" in moving else y, "c": c, "i": i}
        eye = interop.to(np.eye(3), backend)
        names |= {
            "m": m,
            backend: importlib.import_module(backend),
            "F": getattr(nn, "functional", nn),
            "AXIS": {"dim" if backend == "torch" else "axis": 1},
            "square": lambda x: x[:, :3],
            "image": lambda x: m.reshape(x, (1, 2, 3, 2)),
            "spd": lambda x: m.einsum("ij,kj->ik", x, x) + eye,
        }
        return eval(expression, names)

    return interop.wrap(fn, backend)


def derivative(caller, fn, weights, mode):
    """Of `fn` along DIRECTION in forward mode, and the gradient of a weighted sum in reverse mode."""
    transforms = importlib.import_module("torch.func" if caller == "torch" else caller)
    direction, weights = interop.to((DIRECTION, weights), caller, copy=True)
    outer, _, inner = mode.partition(" over ")
    if outer == "forward":
        below = derivative(caller, fn, weights, inner) if inner else fn
        return lambda z: transforms.jvp(below, (z,), (direction,))[1]
    return transforms.grad(total_under(caller, fn, weights, inner))


def total_under(caller, fn, weights, mode):
    """A number that depends on all of a derivative."""
    below = derivative(caller, fn, weights, mode) if mode else fn
    direction, weights = interop.to((DIRECTION, weights), caller, copy=True)
    return lambda z: (below(z) * direction if mode.startswith("reverse") else below(z) ** 2 * weights).sum()


def caller_of(backend):
    return "jax" if backend == "torch" else "torch"


def _check(backend, expression, moving):
    caller = caller_of(backend)
    fn, refused = function_of(backend, expression, moving), set()

    def at(f, step=0.0):
        return interop.to(f(interop.to(POINT + step * DIRECTION, caller, copy=True)), "numpy", copy=True)

    value = at(fn)
    step, tolerance = (1e-6, 1e-5) if value.dtype == np.float64 else (2e-3, 5e-3)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, value.shape)

    def slope(f):
        return (at(f, step).astype(np.float64) - at(f, -step)) / (2 * step)

    @functools.cache
    def slope_of(mode):
        return slope(derivative(caller, fn, weights, mode) if mode else fn)

    for mode in MODES:
        try:
            found = at(derivative(caller, fn, weights, mode))
        except (interop.InteropError, LookupError, NotImplementedError):
            refused.add(mode)
            continue
        outer, _, inner = mode.partition(" over ")
        if outer == "forward" or inner.startswith("reverse"):  # a second derivative is symmetric
            expected = slope_of(inner)
        else:
            found, expected = (found * DIRECTION).sum(), slope(total_under(caller, fn, weights, inner))
        floor = tolerance * max(1, np.abs(expected).max())
        np.testing.assert_allclose(found, expected, 0, floor, equal_nan=False, err_msg=f"{mode}, of {moving}")
    return refused


def check(backend, expression):
    """Raises if a derivative is wrong, or is refused where the framework has what it takes."""
    uses_jax = backend in ("jax", "torch")
    with __import__("jax").enable_x64() if uses_jax else contextlib.nullcontext(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        variants = ("xy", "x", "y") if re.search(r"\by\b", expression) else ("x",)
        refused = set().union(*(_check(backend, expression, moving) for moving in variants))
    lacking, text = LACKING.get(backend, ()), expression.replace(" ", "")
    unexpected = [
        mode
        for mode in refused
        if not any(part in text for parts in lacking[: MODES[mode]] for part in parts.split())
    ]
    assert not unexpected, f"refused: {unexpected}"


def cases(choose=list):
    return [
        pytest.param(backend, expression, marks=pytest.mark.needs(backend, caller_of(backend)))
        for backend, expressions in OPERATIONS.items()
        for expression in choose(expressions)
    ]
