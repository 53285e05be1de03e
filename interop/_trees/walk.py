"""The one walk over containers, and the leaves, paths and skeletons that it gives."""

from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from interop import _core
from interop._base.aliases import Tensor, Tree
from interop._base.errors import MAX_DEPTH, InteropValueError, depth_error
from interop._protocol.producers import has_protocol
from interop._trees import containers
from interop._trees.attributes import Attribute
from interop._trees.containers import PLAIN_TYPES
from interop._trees.containers import Slot as Slot
from interop._trees.hidden import hidden_tensors

_LONG_TYPES = frozenset({str, bytes, bytearray, set, frozenset})


class Walk(_core.Walk):
    """A subclass says what becomes of a leaf. It may also open and rebuild containers in its own way."""

    survey: containers.Survey | None = None  # made when it is first needed

    def children(self, node: Any) -> dict[Any, Any] | None:
        """None for a leaf."""
        return self.open(node)

    def open(self, node: Any, also: Callable[[Any, Any], bool] | None = None) -> dict[Any, Any] | None:
        """A container's items, and its attributes that hold tensors."""
        opened = containers.open_container(node)
        if opened is None or not opened.has_attributes:
            return None if opened is None else opened.items
        self.survey = self.survey or containers.Survey()
        return self.survey.children(node, opened, also)

    def leaf(self, node: Any) -> Any:
        return node

    def rebuild(self, node: Any, items: dict[Any, Any]) -> Any:
        twin = containers.rebuild(node, items)
        if self.survey:
            self.survey.relink(node, twin)
        return twin

    def step_name(self, parent: Any, key: Any) -> str:
        return containers.step_name(parent, key)


class SparingWalk(Walk):
    """An object such as a configuration stays the very same one, unless it holds tensors."""

    hiding: dict[int, bool] | None = None  # by the id of an attribute's value, which the survey keeps

    def children(self, node: Any) -> dict[Any, Any] | None:
        items = self.open(node, self._hides_tensors)
        return items if items is None or containers.is_standard(node) or self._holds_tensors(node) else None

    def _hides_tensors(self, owner: Any, value: Any) -> bool:
        """Such an attribute is a leaf, so that it is announced as an item would be."""
        self.hiding = self.hiding or {}
        if id(value) not in self.hiding:
            self.hiding[id(value)] = not containers.is_container(value) and bool(hidden_tensors(value, owner))
        return self.hiding[id(value)]

    def _holds_tensors(self, container: Any) -> bool:
        queue, seen = [container], {id(container)}
        for node in queue:
            items = self.open(node)
            if items is None and (containers.stands_for_tensor(node) or has_protocol(node)):
                return True
            for child in items.values() if items else ():
                if (
                    type(child) not in PLAIN_TYPES
                    and not isinstance(child, np.generic)
                    and id(child) not in seen
                ):
                    seen.add(id(child))
                    queue.append(child)
        return False


class Frame(NamedTuple):
    """A container that a BoundedWalk is inside."""

    node: Any
    walked: Any  # its substitute
    parts: Any
    children: dict[Any, Any]  # the parts that are not plain values


def _weight(values: Collection[Any]) -> int:
    """How many items these count as. Long text and sets count as several."""
    if _LONG_TYPES.isdisjoint(map(type, values)):
        return len(values)
    long = [value for value in values if type(value) in _LONG_TYPES]
    return len(values) + sum(len(value) // (1 if type(value) in (set, frozenset) else 256) for value in long)


class BoundedWalk(Walk):
    """For a tree that may be hostile, as one from a file. A node that appears several times is walked once.

    It still counts each time towards the depth and the budget of items, so every path of the result can be
    followed. A subclass defines `parts`, `visit` and `close`. Plain values pass as they are.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.inside: dict[int, Frame] = {}  # by the node's id, from the root on
        self.sizes: dict[int, tuple[int, int]] = {}  # each finished container's height and items, by its id
        self.latest: Any = None

    def substitute(self, node: Any) -> Any:
        """What the other hooks are given in place of `node`."""
        return node

    def parts(self, node: Any) -> Any:
        """What a container holds, as a dict, a list or a tuple. None for a leaf."""
        raise NotImplementedError

    def visit(self, leaf: Any) -> Any:
        return leaf

    def close(self, node: Any, parts: Any) -> Any:
        """The new container. Its finished parts are in a new dict, or in a new list."""
        raise NotImplementedError

    def rebuilt(self, tree: Tree) -> Any:
        return tree if type(tree) in PLAIN_TYPES else self.run(tree, once=True)

    def children(self, node: Any) -> dict[Any, Any] | None:
        walked = self.latest = self.substitute(node)
        parts = self.parts(walked)
        if parts is None:
            return None
        pairs = parts.items() if isinstance(parts, dict) else enumerate(parts)
        children = {key: part for key, part in pairs if type(part) not in PLAIN_TYPES}
        self.inside[id(node)] = Frame(node, walked, parts, children)
        return children

    def leaf(self, node: Any) -> Any:
        return self.visit(self.latest)  # the engine has just asked for its children

    def rebuild(self, node: Any, items: dict[Any, Any]) -> Any:
        _, walked, parts, children = self.inside.pop(id(node))
        finished: Any = dict(parts) if isinstance(parts, dict) else list(parts)
        for key, item in items.items():
            finished[key] = item
        count = 1 + _weight(finished) + (_weight(finished.values()) if isinstance(parts, dict) else 0)
        height = 1
        for below, size in filter(None, map(self.sizes.get, map(id, children.values()))):
            height, count = max(height, below + 1), count + size - 1
        if height > MAX_DEPTH:  # the engine does not see the depth of a part that it had already finished
            raise depth_error()
        if count > self.budget:
            raise InteropValueError(
                f"Counting shared containers each time, it has more than {self.budget:,} items, the limit.",
                "Keep bulk data in tensors.",
            )
        self.sizes[id(node)] = height, count
        return self.close(walked, finished)

    def step_name(self, parent: Any, key: Any) -> str:
        return containers.step_name(self.inside[id(parent)].walked, key)


class _LeafMap(SparingWalk):
    def __init__(self, visit: Callable[[Any], Any]) -> None:
        self.leaf = visit  # type: ignore[assignment, method-assign]


class _Hollowing(_LeafMap):
    def rebuild(self, node: Any, items: dict[Any, Any]) -> Any:
        """Another library's container may check or convert its items, so it is not given Slots."""
        opened = containers.open_container(node)
        if opened is None or containers.is_standard(node):
            return super().rebuild(node, items)
        return containers.Opened(items, opened.rebuild)


def map_leaves(visit: Callable[[Any], Any], tree: Tree, *, once: bool = False) -> Tree:
    """`tree` with `visit(leaf)` for each leaf. With `once`, an object is visited only the first time."""
    return _LeafMap(visit).run(tree, opens_builtins=True, once=once)


def take_leaves(tree: Tree, is_wanted: Callable[[Any], object]) -> tuple[list[Any], Tree, list[Any]]:
    """The wanted leaves in order, the skeleton that is left, and the other leaves."""
    leaves: list[Any] = []
    others: list[Any] = []

    def take(leaf: Any) -> Tensor:
        if not is_wanted(leaf):
            others.append(leaf)
            return leaf
        leaves.append(leaf)
        return Slot(len(leaves) - 1)

    return leaves, _Hollowing(take).run(tree, opens_builtins=True), others


def fill(skeleton: Tree, leaves: Sequence[Any]) -> Tree:
    if type(skeleton) is Slot:
        return leaves[skeleton.index]
    if type(skeleton) is tuple:  # as arguments and results mostly are, which then need no walk
        return tuple([leaves[part.index] if type(part) is Slot else fill(part, leaves) for part in skeleton])
    if type(skeleton) is dict:
        return {key: fill(part, leaves) for key, part in skeleton.items()}
    return map_leaves(lambda leaf: leaves[leaf.index] if type(leaf) is Slot else leaf, skeleton)


class _Listing(SparingWalk):
    def __init__(self, with_paths: bool) -> None:
        self.with_paths = with_paths
        self.found: list[Any] = []

    def leaf(self, node: Any) -> None:
        self.found.append((self.path(), node) if self.with_paths else node)

    def rebuild(self, node: Any, items: dict[Any, Any]) -> None:
        """Nothing is made."""


class _ItemListing(_Listing):
    def children(self, node: Any) -> dict[Any, Any] | None:
        found = super().children(node)
        return found and {key: child for key, child in found.items() if type(key) is not Attribute}


def flatten(tree: Tree, *, with_paths: bool = False, attributes: bool = True) -> list[Any]:
    """Every leaf, tensor or not, in order; or each one's path and the leaf."""
    walk = (_Listing if attributes else _ItemListing)(with_paths)
    walk.run(tree, opens_builtins=True)
    return walk.found


def paths_to(tree: Tree, identities: Container[int]) -> list[tuple[str, Any]]:
    """The first path of each leaf whose id is given, and the leaf."""
    walk = _Listing(with_paths=True)
    walk.run(tree, opens_builtins=True, once=True)
    return [(path, leaf) for path, leaf in walk.found if id(leaf) in identities]


def path_of(skeleton: Tree, index: int) -> str:
    paths = flatten(skeleton, with_paths=True)
    return str(next(path for path, leaf in paths if type(leaf) is Slot and leaf.index == index))
