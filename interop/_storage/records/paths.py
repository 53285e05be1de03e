"""Reads a tree of records by the paths to its nodes, and makes one from paths."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import MAX_DEPTH, depth_error
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt, shown
from interop._storage.records.tensors import Record
from interop._trees.containers import PLAIN_TYPES, Items

Path = tuple[Any, ...]
Pairs = Iterable[tuple[Any, Any]] | None  # the steps from a container and where each leads; None for a leaf
Opens = Callable[[list[Any], Any], Pairs]  # is given a node's path, and the node

WITHIN = object()  # the step to a dict's key or a set's member


def branches(node: Any) -> Items | None:
    """The children of a node in a tree of records, or None for a leaf."""
    if isinstance(node, dict):
        return node
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if isinstance(node, Opaque):
        return {"args": node.args, "state": node.state, "items": node.items}
    return None


def to_branches(path: list[Any], node: Any) -> Pairs:
    children = branches(node)
    return None if children is None else children.items()


def to_all_parts(path: list[Any], node: Any) -> Pairs:
    """To keys and to the members of sets too, but not into a list of plain values, which can be long."""
    if isinstance(node, (list, tuple)):
        return None if PLAIN_TYPES.issuperset(map(type, node)) else enumerate(node)
    if isinstance(node, (dict, set, frozenset)):
        keys = [(WITHIN, key) for key in node if type(key) not in PLAIN_TYPES]
        return [*keys, *node.items()] if isinstance(node, dict) else keys
    return to_branches(path, node) if isinstance(node, Opaque) else None


def nodes(tree: Tree, opens: Opens, *, once: bool = False) -> Iterator[tuple[list[Any], Any]]:
    """Each node after its parent, with its path. That is one list, which changes at the next step.

    With `once`, plain values and repeats are passed over, so that the tree may be of any shape.
    """
    path: list[Any] = []
    yield path, tree
    seen, stack = {id(tree): tree}, [iter(opens(path, tree) or ())]
    while stack:
        for step, node in stack[-1]:
            if once:
                if type(node) in PLAIN_TYPES or id(node) in seen:
                    continue
                seen[id(node)] = node
            path.append(step)
            yield path, node
            if pairs := opens(path, node):
                stack.append(iter(pairs))
                break
            path.pop()
        else:
            del stack[-1], path[-1:]


def leaves(tree: Tree, opens: Opens = to_branches) -> Iterator[tuple[Path, Any]]:
    """Each appearance of a leaf in a tree that is within the limits, with its path."""
    return ((tuple(path), node) for path, node in nodes(tree, opens) if opens(path, node) is None)


def records_in(tree: Tree) -> list[Record]:
    return [node for _, node in nodes(tree, to_all_parts, once=True) if isinstance(node, Record)]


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
    made: list[tuple[_Branch, Any]] = []  # where each branch lies, parents first
    for path, value in entries:
        if len(path) > MAX_DEPTH:
            raise depth_error()
        parent, key = root, None
        for step in path:
            if key not in parent:
                parent[key] = _Branch()
                made.append((parent, key))
            parent, key = parent[key], step
            if not isinstance(parent, _Branch):
                break
        if not isinstance(parent, _Branch) or key in parent:
            raise corrupt(f"it has two entries for {shown(dotted(path))}")
        parent[key] = value
    for parent, key in reversed(made):
        parent[key] = _closed(parent[key])
    return root.get(None, {})


def _closed(branch: _Branch) -> Any:
    if all(isinstance(key, Position) and 0 <= key < len(branch) for key in branch):
        return [branch[position] for position in range(len(branch))]
    return {int(key) if isinstance(key, Position) else key: child for key, child in branch.items()}
