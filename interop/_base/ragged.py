"""The ragged tensor of the frameworks that have none, which is also the neutral form of those that do."""

import sys
import threading
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

_PARTS = "values", "offsets"


@dataclass(frozen=True, eq=False)
class Ragged:
    """Holds rows of different lengths, laid end to end. Row `i` is `values[offsets[i] : offsets[i + 1]]`.

    It is what NumPy, JAX and Paddle get for ragged data, and interop treats it as one tensor. JAX takes
    it as a pytree. The offsets are checked when it is converted.

    Attributes:
        values: A dense tensor whose first axis runs through all the rows.
        offsets: A vector of integers that rises from 0 to the length of `values`, with one more entry than
            there are rows.
    """

    __module__ = "interop"
    values: Any
    offsets: Any
    _is_pytree: ClassVar[bool] = False
    _lock: ClassVar[threading.Lock] = threading.Lock()

    def __post_init__(self) -> None:
        if not Ragged._is_pytree and hasattr(sys.modules.get("jax"), "tree_util"):
            _make_pytree(sys.modules["jax"].tree_util)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged, (self.values, self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Any:
        """The length of each row, as a tensor like `offsets`."""
        offsets = np.asarray(self.offsets) if isinstance(self.offsets, list | tuple) else self.offsets
        return offsets[1:] - offsets[:-1]


def _make_pytree(tree_util: Any) -> None:
    with Ragged._lock:
        if not Ragged._is_pytree:
            tree_util.register_dataclass(Ragged, _PARTS, ())
            Ragged._is_pytree = True
