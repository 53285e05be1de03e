"""Walks trees that may be cyclic, deep or built from shared parts."""

from collections.abc import Iterable, Iterator
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import MAX_DEPTH, InteropError, InteropValueError, cycle_error, depth_error
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt, shown
from interop._storage.records.tagged import dict_like
from interop._storage.records.tensors import Record
from interop._trees.containers import PLAIN_TYPES, Items, step_name

Path = tuple[Any, ...]

MAX_ITEMS = 50_000_000  # more would not fit in a header


def branches(node: Any) -> Items | None:
    """The children of a node in a tree of records, or None for a leaf."""
    if isinstance(node, dict):
        return node
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if isinstance(node, Opaque):
        return {"args": node.args, "state": node.state, "items": node.items}
    return None


def _weight(leaf: object) -> int:
    if isinstance(leaf, (str, bytes, bytearray)):
        return 1 + len(leaf) // 256
    return 1 + len(leaf) if isinstance(leaf, (set, frozenset)) else 1


class Rebuilder:
    """Makes a new tree within the limits. A node that occurs several times is handled once."""

    def __init__(self, max_items: int = MAX_ITEMS) -> None:
        self.max_items = max_items
        self.open: dict[int, Any] = {}  # the containers on the way to the present node, by id
        # By id: the node, which keeps that id in use, and what `step` gave for it.
        self.finished: dict[int, tuple[Any, tuple[Any, int, int]]] = {}

    def substitute(self, node: Any) -> Any:
        """What to walk in place of `node`."""
        return node

    def children(self, node: Any) -> Items | None:
        return branches(node)

    def leaf(self, node: Any) -> Any:
        return node

    def close(self, node: Any, keys: Iterable[Any], items: list[Any]) -> Any:
        """The new container. `keys` are those that `children` gave."""
        if isinstance(node, Opaque):
            return Opaque(node.name, *items)
        if isinstance(node, dict):
            return dict_like(node, zip(keys, items, strict=True))
        return tuple(items) if isinstance(node, tuple) else items

    def back_reference(self, node: Any) -> Any:
        """What stands for a container inside itself."""
        raise cycle_error()

    def run(self, tree: Tree) -> Any:
        return tree if type(tree) in PLAIN_TYPES else self.step(tree, 0)[0]

    def step(self, node: Any, depth: int) -> tuple[Any, int, int]:
        """The result, its height, and how many items it has when shared parts are counted each time."""
        if id(node) in self.open:
            return self.back_reference(node), 0, 1
        if id(node) not in self.finished:
            walked = self.open[id(node)] = self.substitute(node)
            self.finished[id(node)] = node, self.expand(walked, depth)
            del self.open[id(node)]
        found = self.finished[id(node)][1]
        if depth + found[1] > MAX_DEPTH:
            raise depth_error()
        return found

    def expand(self, node: Any, depth: int) -> tuple[Any, int, int]:
        is_sequence = type(node) is list or type(node) is tuple
        pairs = None if is_sequence else self.children(node)
        if pairs is None and not is_sequence:
            leaf = self.leaf(node)
            return leaf, 0, _weight(leaf)
        if depth >= MAX_DEPTH:
            raise depth_error()
        items, height, count = [], 0, 1 + sum(map(_weight, pairs or ()))
        for key, child in enumerate(node) if pairs is None else pairs.items():
            if type(child) in PLAIN_TYPES:
                items.append(child)
                count += 1 if type(child) is int else _weight(child)
                continue
            try:
                item, below, size = self.step(child, depth + 1)
            except InteropError as error:
                error.path = step_name(node, key) + error.path
                raise
            items.append(item)
            height, count = max(height, below), count + size
        if count > self.max_items:
            raise InteropValueError(
                f"Counting shared containers each time, it has more than {self.max_items:,} items, the "
                "limit.",
                "Keep bulk data in tensors.",
            )
        return self.close(node, range(len(items)) if pairs is None else pairs, items), height + 1, count


def leaves(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf of a rebuilt tree, with the keys and positions that lead to it."""
    children = branches(tree)
    if children is None:
        yield path, tree
    for key, child in (children or {}).items():
        yield from leaves(child, (*path, key))


def objects_in(tree: Tree) -> list[Any]:
    """Each distinct container, key and leaf that is not an atom."""
    found, seen = [tree], {id(tree)}
    for node in found:
        if isinstance(node, dict):
            parts: Iterable[Any] = (*node, *node.values())
        elif isinstance(node, (list, tuple, set, frozenset)):
            parts = node
        else:
            parts = vars(node).values() if isinstance(node, Opaque) else ()
        for part in parts:
            if type(part) not in PLAIN_TYPES and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found


def records_in(tree: Tree) -> list[Record]:
    return [node for node in objects_in(tree) if isinstance(node, Record)]


def key_text(key: Any) -> str:
    if isinstance(key, Opaque):
        return key.name + (shown(key.args) if key.args else "")
    return str(key)


def dotted(path: Path) -> str:
    return ".".join(map(key_text, path)) if path else "tensor"


class Position(int):
    """In a path that `nest` is given, a place in a list."""


class _Branch(dict[Any, Any]):
    """A container that `nest` made, as opposed to a value that is a dict."""


def nest(entries: Iterable[tuple[Path, Any]]) -> Tree:
    """The tree that has each value at its path. A list with gaps becomes a dict by position."""
    root = _Branch()
    for path, value in entries:
        if len(path) > MAX_DEPTH:
            raise depth_error()
        parent, key = root, None
        for step in path:
            parent, key = parent.setdefault(key, _Branch()), step
            if not isinstance(parent, _Branch):
                break
        if not isinstance(parent, _Branch) or key in parent:
            raise corrupt(f"it has two entries for {shown(dotted(path))}")
        parent[key] = value
    return _plain(root.get(None, {}))


def _plain(node: Any) -> Any:
    if not isinstance(node, _Branch):
        return node
    if all(isinstance(key, Position) and 0 <= key < len(node) for key in node):
        return [_plain(node[position]) for position in range(len(node))]
    return {int(key) if isinstance(key, Position) else key: _plain(child) for key, child in node.items()}
