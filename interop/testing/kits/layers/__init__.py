"""Each framework's own way to write every kind of layer. `Kit.layers` says what they are.

Each module has `builders`, `randomized` and `run`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from interop.testing.samples import Array

Builders: TypeAlias = dict[str, list[Callable[[], Any]]]
WIDTH = 4  # of every axis of every weight that allows it, so that no shape gives a layout away
HEADS = 2
EPSILON = 1e-4  # no framework's default
_generator = np.random.default_rng(0)


def random_weight(name: str, shape: Any) -> Array:
    values = _generator.uniform(0.5, 1.5, shape) if "var" in name else _generator.normal(0, 0.5, shape)
    return np.asarray(values, np.float32)
