"""Keeps apart the tensors of a file that are not tied, although they are stored once."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from interop._base.aliases import Tree
from interop._core import Buffer
from interop._storage.records.paths import Rebuilder
from interop._storage.records.tensors import DenseRecord, Record, is_value


class Untying(Rebuilder):
    """Visits a leaf, and the containers around it, at each appearance if `is_separate` says so."""

    def __init__(self, visit: Callable[[Any], Any], is_separate: Callable[[Any], bool]) -> None:
        super().__init__()
        self.visit, self.is_separate, self.separate = visit, is_separate, 0

    def leaf(self, node: Any) -> Any:
        self.separate += isinstance(node, Record) and self.is_separate(node)
        return self.visit(node)

    def step(self, node: Any, depth: int) -> tuple[Any, int, int]:
        before = self.separate
        found = super().step(node, depth)
        if self.separate != before:
            del self.finished[id(node)]
        return found


def _twin(leaf: Any) -> Any:
    if not (isinstance(leaf, Record) and is_value(leaf)):
        return leaf
    if isinstance(leaf, DenseRecord):
        return replace(leaf)
    return replace(leaf, **{name: replace(part) for name, part in leaf.parts.items()})  # type: ignore[arg-type]


def untied(tree: Tree) -> Tree:
    """For a format in which a repeat is always a tie: each appearance of a value is a record of its own."""
    return Untying(_twin, is_value).run(tree)


class Spans:
    """The memory that a load has handed over so far."""

    def __init__(self) -> None:
        self.edges: list[int] = []  # the start and the end of each span in turn, in order

    def overlap(self, buffer: Buffer) -> bool:
        first = bisect_right(self.edges, buffer.address)
        return bool(first % 2) or first < bisect_left(self.edges, buffer.end_address)

    def add(self, buffer: Buffer) -> None:
        start, end = buffer.address, buffer.end_address
        first, last = bisect_left(self.edges, start), bisect_right(self.edges, end)
        self.edges[first:last] = [start] * (first % 2 == 0) + [end] * (last % 2 == 0)
