"""The operations that most frameworks spell alike. A Kit starts from these and adds its framework's own."""

import copy
import operator
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from interop.testing.samples import varied

# By name. Each takes a tensor, and returns dense tensors, numbers or lists of those.
Operations = dict[str, Callable[[Any], Any]]


def ends(x: Any, axis: int) -> list[int]:
    """The last and the first position on an axis, which only a right reading of the strides can fetch."""
    return [range(x.shape[axis])[end] for end in (-1, 0)]


def like(kit: Any, x: Any, shape: Any, dtype: str | None = None) -> Any:
    """A native tensor on the device of `x` and, unless another is named, of its dtype."""
    return kit.make(varied(dtype or kit.read(x).dtype.name, tuple(shape)), kit.device(x))


def positions(kit: Any, x: Any, axis: int) -> Any:
    return kit.make(np.array(ends(x, axis), "int64" if kit.holds("int64") else "int32"), kit.device(x))


def for_float32(operation: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For an operation that takes seconds to compile for each dtype."""
    return lambda x: operation(x) if str(x.dtype).lower().rstrip("'>").endswith("float32") else None


def pickled(x: Any) -> Any:
    return pickle.loads(pickle.dumps(x))


def without(operations: Operations, *names: str) -> Operations:
    return {name: operation for name, operation in operations.items() if name not in names}


def reading(kit: Any) -> Operations:
    return {
        "an integer index": lambda x: x[-1],
        "a slice": lambda x: x[..., 1 : x.shape[-1]],
        "a list index on the first axis": lambda x: x[ends(x, 0), ...],
        "a list index on the last axis": lambda x: x[..., ends(x, -1)],
        "a tensor index": lambda x: x[..., positions(kit, x, -1)],
        "a mask index": lambda x: x[like(kit, x, x.shape, "bool")],
        "item": lambda x: x[(-1,) * len(x.shape)].item(),
        "item at a position": lambda x: x.item(int(np.prod(x.shape)) - 2),
        "tolist": lambda x: x.tolist(),
        "reshape": lambda x: x.reshape([-1]),
        "arithmetic": lambda x: x * x + x,
        "sum": lambda x: x.sum(0),
        "max": lambda x: x.max(),
        "matmul": lambda x: x @ like(kit, x, (x.shape[-1], 2)),
        "pickling": pickled,
        "deep copy": copy.deepcopy,
    }


def writing(kit: Any) -> Operations:
    def assign(index: Callable[[Any], Any], value: int) -> Callable[[Any], Any]:
        return lambda x: operator.setitem(x, index(x), value)

    def add_in_place(x: Any) -> Any:
        x += like(kit, x, x.shape)
        return x

    return {
        "assignment to an element": assign(lambda x: (0,) * len(x.shape), 0),
        "assignment to a slice": assign(lambda x: np.s_[..., 1 : x.shape[-1] : 2], 2),
        "assignment to a list of rows": assign(lambda x: ends(x, 0)[:1], 3),
        "assignment by a tensor index": assign(lambda x: (..., positions(kit, x, -1)[:1]), 4),
        "assignment by a mask": assign(lambda x: like(kit, x, x.shape, "bool"), 1),
        "an in-place sum": add_in_place,
    }
