"""Tells a tie, which is shared state, from one value that has two names."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropError, InteropValueError
from interop._base.ragged import Ragged
from interop._convert.classification import classify
from interop._convert.numbers import is_number
from interop._convert.unknown import UNKNOWN
from interop._core import Buffer, LoadedBackend, MemoryKey, Request
from interop._trees.walk import SparingWalk

MAX_REPEATED = 1 << 20


def is_value(x: Tensor, source: LoadedBackend) -> bool:
    """Whether `x` cannot be written, so that no write to it could show under another name."""
    if type(x) is Ragged:
        owner = classify(x.values)
        return owner is None or is_value(x.values, owner)
    if source.is_immutable:
        return not source.adapter.is_variable(x)
    if source is UNKNOWN and (hasattr(type(x), "__setitem__") or hasattr(type(x), "assign")):
        return False
    if source.capabilities.memory == "writable" or (isinstance(x, np.ndarray) and x.flags.writeable):
        return False
    try:
        exported = source.export(x)
    except Exception:  # which converting it meets too, and explains
        return False
    return exported._is_value() if isinstance(exported, Buffer) else not source.name


def tie_of(x: Tensor, source: LoadedBackend) -> Hashable | None:
    """What tied tensors have in common, for as long as they live. None for a value."""
    if is_value(x, source):
        return None
    try:
        exported = source.export(x)
    except InteropError:
        return id(x)
    return MemoryKey(exported) if isinstance(exported, Buffer) and not exported._is_value() else id(x)


def once_for_ties(exported: object, request: Request, make: Callable[[], Tensor]) -> Tensor:
    """A copy, which in a container is the one that a tied tensor has got already."""
    key = request.tie_key(exported) if isinstance(exported, Buffer) else None
    if key is None or request.copies is None:
        return make()
    if key not in request.copies:
        request.copies[key] = make()
    return request.copies[key]


class Repeats(SparingWalk):
    """Finds the parts of a tree that hold values, and so become new objects each time that they appear."""

    def __init__(self, tree: Tree, numbers: bool) -> None:
        self.numbers = numbers
        self.counts: dict[int, tuple[Any, int]] = {}  # with the node, which keeps its id in use
        self.written = 0  # the items that the tree has when each container is counted once
        count = self.run(tree, once=True)
        if count - self.written > MAX_REPEATED:
            raise InteropValueError(
                f"Its repeated containers stand for {count:,} items, each of which needs its own copy. The "
                f"limit is {MAX_REPEATED:,}.",
                "Convert each distinct part once, and repeat the results.",
            )

    def holds_values(self, node: Any) -> bool:
        return self.counts.get(id(node), (None, 0))[1] > 0

    def _noted(self, node: Any, count: int) -> int:
        self.counts[id(node)] = node, count
        return count

    def leaf(self, node: Any) -> int:
        if self.numbers and is_number(node):
            return self._noted(node, 1)
        source = classify(node)
        return self._noted(node, int(is_value(node, source))) if source else 0

    def rebuild(self, node: Any, items: dict[Any, Any]) -> int:
        self.written += len(items)
        inside = sum(items.values())
        return self._noted(node, inside and inside + 1 + sum(not count for count in items.values()))
