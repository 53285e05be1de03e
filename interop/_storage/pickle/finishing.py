"""Turns what the unpickler made into a checked tree of records."""

from collections.abc import Iterable
from itertools import dropwhile
from typing import Any

import numpy as np

from interop._base.errors import InteropError, cycle_error, type_name
from interop._base.opaque import Opaque
from interop._storage.pickle.plain_objects import interpret
from interop._storage.pickle.stand_ins import Global, LongBytes, Pending
from interop._storage.records.paths import Rebuilder, branches
from interop._storage.records.tensors import Record
from interop._storage.records.values import plain_key, plain_value
from interop._trees.attributes import Attribute
from interop._trees.containers import PLAIN_TYPES


def _require_settled(part: Any) -> None:
    if isinstance(part, Global | Pending | Opaque | Record):
        raise TypeError


def _are_settled(keys: Iterable[Any]) -> bool:
    """Whether they are final, and so need not be walked."""
    try:
        for key in keys:
            if type(key) not in PLAIN_TYPES:
                plain_key(key, _require_settled)
    except (TypeError, InteropError):
        return False
    return True


def _is_object(node: Any) -> bool:
    return isinstance(node, Opaque) or (isinstance(node, dict) and Attribute in map(type, node))


class Finisher(Rebuilder):
    def substitute(self, node: Any) -> Any:
        if isinstance(node, Pending):
            return node.finish()
        if isinstance(node, dict | set | frozenset) and not _are_settled(node):
            # As items, the keys are finished too. `interpret` makes it a container again if they allow that.
            items = list(node.items() if isinstance(node, dict) else node)
            return Opaque(f"builtins.{type(node).__name__}", items=items)
        return node

    def leaf(self, node: Any) -> Any:
        if isinstance(node, Global):
            return Opaque(node.name) if node.label is None else node.label
        return plain_value(node) if isinstance(node, np.str_ | np.bytes_) else node

    def close(self, node: Any, keys: Iterable[Any], items: list[Any]) -> Any:
        closed = super().close(node, keys, items)
        return interpret(closed) if isinstance(closed, Opaque) else closed

    def back_reference(self, node: Any) -> Opaque:
        """Objects often point at their parents. The link is cut, since the parent is in the tree anyway."""
        cycle = [self.open[key] for key in dropwhile(lambda key: key != id(node), self.open)]
        if not any(map(_is_object, cycle)):
            raise cycle_error()
        return Opaque(cycle[0].name if isinstance(cycle[0], Opaque) else f"builtins.{type_name(cycle[0])}")

    def count_left_out(self, attributes: list[Any]) -> int:
        """How many tensors these hold that are not in the finished tree."""
        queue, seen, count = list(attributes), set(self.finished), 0
        for node in queue:
            if type(node) in PLAIN_TYPES or isinstance(node, LongBytes) or id(node) in seen:
                continue
            seen.add(id(node))
            node = node.finish() if isinstance(node, Pending) else node
            count += isinstance(node, Record)
            queue += (branches(node) or {}).values()
        return count
