"""Gives the values of a TensorFlow checkpoint all their names, of which only one is stored as a key."""

import graphlib
import re
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropValueError
from interop._storage.records.rebuilding import Rebuilder
from interop._storage.records.tensors import DenseRecord

Graph = list[list[tuple[str, int]]]  # the name and the number of each node's children, from the root on

# What an exported Keras 2 layer lists again, for its loader.
_BOOKKEEPING = re.compile(
    r"keras_api|(?:non_)?(?:trainable_)?variables|regularization_losses|layers?(?:-\d+)?"
)
_STEPS = 10_000_000


class _Links:
    """The edges that the tree can have. One that would close a cycle, as to a parent, is left out."""

    def __init__(self) -> None:
        self.children: dict[int, dict[str, int]] = {0: {}}
        self.steps = 0

    def add_unless_cyclic(self, parent: int, name: str, child: int) -> None:
        waiting, seen = [child], {child}
        for node in waiting:
            self.steps += 1 + len(self.children[node])
            if self.steps > _STEPS:
                raise InteropValueError(
                    f"Its objects refer to one another so much that {_STEPS:,} steps, the limit, "
                    "do not order them.",
                    "Read it with tf.train.load_checkpoint, and pass the arrays to interop.save.",
                )
            waiting += (new := set(self.children[node].values()) - seen)
            seen |= new
        if parent not in seen:
            self.children[parent][name] = child


def with_other_names(tree: dict[str, Any], graph: Graph) -> Tree:
    """TensorFlow names a value by the first way to it in a search by breadth, which this repeats."""
    found: dict[int, Any] = {0: tree}
    order, others, links = [0], [], _Links()
    for node in order:
        if not isinstance(here := found[node], dict):
            continue
        is_exported = any(name == "keras_api" for name, _ in graph[node])
        for name, child in graph[node]:
            if is_exported and name not in here and _BOOKKEEPING.fullmatch(name):
                continue
            if child in found:
                others.append((node, name, child))
            else:
                found[child], links.children[child] = here.get(name, {}), {}
                links.children[node][name] = child
                order.append(child)
    for parent, name, child in others:
        links.add_unless_cyclic(parent, name, child)
    below = {node: children.values() for node, children in links.children.items()}
    for node in graphlib.TopologicalSorter(below).static_order():
        if isinstance(found[node], DenseRecord):
            found[node].tied = True  # it was one variable
        for name, child in links.children[node].items():
            if not isinstance(found[child], dict) or found[child]:
                found[node].setdefault(name, found[child])
    return Rebuilder().rebuilt(tree)  # which checks the limits, now that containers are shared
