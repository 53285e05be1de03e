"""A small library that takes any framework's tensors, to show how one is tested."""

from typing import Any

import numpy as np

import interop


def _in_float64(x: Any) -> Any:
    return interop.to(x, "numpy", dtype="float64", layout="dense", copy=True)  # a copy, as it is written to


def _gradient(args: tuple[Any, ...], result: Any, cotangent: Any) -> tuple[Any]:
    across = cotangent - cotangent.mean() - result * (cotangent * result).mean()
    return ((across / (np.std(_in_float64(args[0])) or 1)).astype(result.dtype),)


@interop.wrap("numpy", vjp=_gradient)
def standardize(x: Any) -> Any:
    """`x` less its mean and over its standard deviation, in the same framework and on the same device."""
    values, dtype = _in_float64(x), interop.spec(x).dtype
    if values.size:
        values -= values.mean()
        values /= np.std(values) or 1
    return interop.to(values, "numpy", dtype=dtype if "float" in dtype else "float32")
