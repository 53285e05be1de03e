"""Checks one operation in each mode against finite differences in float64."""

import contextlib
import importlib
import re
import warnings

import numpy as np
from sweep_operations import OPERATIONS

import interop

MODES = "reverse", "forward", "reverse over reverse", "forward over reverse", "forward over forward"
_RANDOM = np.random.default_rng(0)
# Evenly spaced, so that no step crosses a tie or a kink.
_X, _Y, _C = _RANDOM.permutation(np.linspace(0.2113, 0.8931, 36)).reshape(3, 3, 4)
POINT, DIRECTION = np.stack([_X, _Y]), _RANDOM.uniform(-1, 1, (2, 3, 4))
# What a framework lacks, as patterns for the expressions that may be refused in a mode. Others have to work.
MAY_REFUSE = {}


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


def _from_jax(fn, weights, mode):
    import jax

    def total(z):
        return (fn(z) ** 2 * weights).sum()

    if mode == "reverse":
        return lambda z: jax.grad(total)(z)
    if mode == "reverse over reverse":
        return lambda z: jax.grad(lambda z: (jax.grad(total)(z) * DIRECTION).sum())(z)
    if mode == "forward over forward":
        return lambda z: jax.jvp(_from_jax(fn, weights, "forward"), (z,), (DIRECTION,))[1]
    return lambda z: jax.jvp(fn if mode == "forward" else jax.grad(total), (z,), (DIRECTION,))[1]


def _from_torch(fn, weights, mode):
    import torch
    from torch.func import grad, jvp

    direction = torch.tensor(DIRECTION)

    def total(z):
        return (fn(z) ** 2 * torch.tensor(weights)).sum()

    if mode == "reverse":
        return grad(total)
    if mode == "reverse over reverse":
        return grad(lambda z: (grad(total)(z) * direction).sum())
    if mode == "forward over forward":
        return lambda z: jvp(_from_torch(fn, weights, "forward"), (z,), (direction,))[1]
    return lambda z: jvp(fn if mode == "forward" else grad(total), (z,), (direction,))[1]


def _check(backend, expression, moving):
    caller, derivative = ("jax", _from_jax) if backend == "torch" else ("torch", _from_torch)
    fn, refused = function_of(backend, expression, moving), set()

    def at(f, step=0.0):
        return interop.to(f(interop.to(POINT + step * DIRECTION, caller, copy=True)), "numpy", copy=True)

    value = at(fn)
    step, tolerance = (1e-6, 1e-5) if value.dtype == np.float64 else (2e-3, 5e-3)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, value.shape)

    def slope(f):
        return (at(f, step).astype(np.float64) - at(f, -step)) / (2 * step)

    for mode in MODES:
        try:
            found = at(derivative(fn, weights, mode))
        except (interop.InteropError, LookupError, NotImplementedError):
            refused.add(mode)
            continue
        if mode == "reverse":
            found, expected = (found * DIRECTION).sum(), (2 * value * weights * slope(fn)).sum()
        else:
            expected = slope(fn if mode == "forward" else derivative(fn, weights, mode.split()[-1]))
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
    allowed = MAY_REFUSE.get(backend, {})
    unexpected = [
        mode for mode in MODES if mode in refused and not re.search(allowed.get(mode, "^$"), expression)
    ]
    assert not unexpected, f"refused: {unexpected}"


CASES = [(backend, expression) for backend, expressions in OPERATIONS.items() for expression in expressions]
