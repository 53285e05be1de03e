"""Recognises an activation function from its values, since a model may call it as a plain function."""

import math
from collections.abc import Callable

import numpy as np

from interop._base.aliases import Array

_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


GELUS: dict[str, Callable[[Array], Array]] = {
    "the exact GELU (approximate=False)": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "the tanh form of GELU (approximate=True)": lambda x: (
        x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    ),
    "the sigmoid form of GELU": lambda x: x * _sigmoid(1.702 * x),
}
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    **GELUS,
    "SiLU": lambda x: x * _sigmoid(x),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "hard swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hard sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
}


def functions_between(before: Array | None, after: Array | None, rounding: float) -> list[str]:
    """The names of those that turn the first sample into the second."""
    if before is None or after is None or before.shape != after.shape or before.dtype.kind == "c":
        return []
    x = before.astype(np.float64)
    with np.errstate(all="ignore"):
        slack = rounding * np.maximum(np.abs(x), np.abs(after).max(initial=0) / 8)

        def fits(function: Callable[[Array], Array]) -> bool:
            return bool((np.abs(function(x) - after) <= slack).all())

        if found := [name for name, function in _FUNCTIONS.items() if fits(function)]:
            return found
        slope = after[x.argmin()] / x.min()
        return [f"a leaky ReLU of slope {slope:.3g}"] if fits(lambda x: np.where(x > 0, x, slope * x)) else []
