"""Turns what the unpickler made into a checked tree of records."""

from collections.abc import Iterable
from itertools import dropwhile
from typing import Any

import numpy as np

from interop._base.errors import InteropError, type_name
from interop._base.opaque import Opaque
from interop._storage.pickle.plain_objects import interpret
from interop._storage.pickle.stand_ins import Global, LongBytes, Pending
from interop._storage.records.paths import Pairs, nodes, to_branches
from interop._storage.records.rebuilding import Rebuilder
from interop._storage.records.tagged import Tagged
from interop._storage.records.tensors import Record
from interop._storage.records.values import plain_key, plain_value
from interop._trees.attributes import Attribute
from interop._trees.containers import PLAIN_TYPES, Items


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
    def __init__(self, budget: int) -> None:
        super().__init__(budget)
        self.met: set[int] = set()  # the ids of the nodes, which the walk keeps in use

    def substitute(self, node: Any) -> Any:
        self.met.add(id(node))
        if isinstance(node, Pending):
            return node.finish()
        if isinstance(node, dict | set | frozenset) and not _are_settled(node):
            # As items, the keys are finished too. `interpret` makes it a container again if they allow that.
            items = list(node.items() if isinstance(node, dict) else node)
            name = "collections.Counter" if type(node) is Tagged else f"builtins.{type(node).__name__}"
            return Opaque(name, items=items)
        return node

    def children(self, node: Any) -> Items | None:
        if children := super().children(node):
            children |= {key: self._link_to(x) for key, x in children.items() if id(x) in self.inside}
        return children

    def _link_to(self, node: Any) -> Any:
        """Objects often point at their parents. The link is cut, since the parent is in the tree anyway."""
        cycle = [self.inside[key].walked for key in dropwhile(lambda key: key != id(node), self.inside)]
        if not any(map(_is_object, cycle)):
            return node  # which the walk refuses
        return Global(cycle[0].name if isinstance(cycle[0], Opaque) else f"builtins.{type_name(cycle[0])}")

    def visit(self, leaf: Any) -> Any:
        if isinstance(leaf, Global):
            return Opaque(leaf.name) if leaf.label is None else leaf.label
        return plain_value(leaf) if isinstance(leaf, np.str_ | np.bytes_) else leaf

    def close(self, node: Any, parts: Any) -> Any:
        closed = super().close(node, parts)
        return interpret(closed) if isinstance(closed, Opaque) else closed

    def count_left_out(self, attributes: list[Any]) -> int:
        """How many tensors these hold that are not in the finished tree."""

        def to_unmet(path: list[Any], node: Any) -> Pairs:
            if id(node) in self.met or isinstance(node, LongBytes):
                return None
            return [(None, node.finish())] if isinstance(node, Pending) else to_branches(path, node)

        found = nodes(attributes, to_unmet, once=True)
        return sum(isinstance(node, Record) and id(node) not in self.met for _, node in found)
