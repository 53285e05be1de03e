"""Makes a tree of records anew, within the limits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from interop._base.aliases import Tree
from interop._base.opaque import Opaque
from interop._storage.limits import MAX_ITEMS
from interop._storage.records.paths import branches, records_in
from interop._storage.records.tagged import dict_like
from interop._storage.records.tensors import DenseRecord, Record, is_value
from interop._trees.walk import BoundedWalk


class Rebuilder(BoundedWalk):
    def __init__(self, budget: int = MAX_ITEMS) -> None:
        super().__init__(budget)

    def parts(self, node: Any) -> Any:
        return node if isinstance(node, (list, tuple)) else branches(node)

    def close(self, node: Any, parts: Any) -> Any:
        if isinstance(node, Opaque):
            return Opaque(node.name, **parts)
        if isinstance(node, dict):
            return dict_like(node, parts)
        return tuple(parts) if isinstance(node, tuple) else parts


class Untying(Rebuilder):
    """Gives `make(record)` for each record, and makes it again at each appearance if `is_separate`."""

    def __init__(self, make: Callable[[Record], Any], is_separate: Callable[[Record], bool]) -> None:
        super().__init__()
        self.make, self.is_separate = make, is_separate
        self.separate: set[int] = set()  # the ids of those records, and of the containers around them

    def visit(self, leaf: Any) -> Any:
        if not isinstance(leaf, Record):
            return leaf
        if self.is_separate(leaf):
            self.separate.update(self.inside, [id(leaf)])
        return self.make(leaf)

    def visits_again(self, node: Any) -> bool:
        return id(node) in self.separate


def map_records(tree: Tree, make: Callable[[Record], Record]) -> Tree:
    """`make` is called once for each record, so ties hold."""
    return Untying(make, lambda record: False).rebuilt(tree)


def _twin(record: Record) -> Record:
    if not is_value(record):
        return record
    parts = {} if isinstance(record, DenseRecord) else record.parts
    return replace(record, **{name: replace(part) for name, part in parts.items()})  # type: ignore[arg-type]


def untied(tree: Tree) -> Tree:
    """For a format in which a repeat is always a tie: each appearance of a value is a record of its own."""
    return Untying(_twin, is_value).rebuilt(tree) if any(map(is_value, records_in(tree))) else tree
