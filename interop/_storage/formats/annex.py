"""Keeps what a libtorch archive has no place for, such as attributes, in a member that libtorch ignores."""

from collections import deque
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropTypeError
from interop._storage.failures import corrupt, shown
from interop._storage.native.description import describe_tree, read_description, read_tree, to_text
from interop._storage.records.paths import Pairs, branches, dotted, nodes
from interop._storage.records.rebuilding import Rebuilder
from interop._storage.records.tagged import Tagged, dict_like, without_attributes
from interop._trees.attributes import Attribute, split

MEMBER = "extra/interop.json"


def _untagged(node: Any) -> Any:
    plain = without_attributes(node)
    return list(plain) if isinstance(plain, deque) else plain


class _Untagging(Rebuilder):
    substitute = staticmethod(_untagged)


def _to_items(path: list[Any], node: Any) -> Pairs:
    """A step is an item's position and its key."""
    items = branches(_untagged(node)) or {}
    return zip(enumerate(items), items.values(), strict=True) if items else None


def set_tags_aside(tree: Tree, remedy: str) -> tuple[Tree, dict[str, bytes]]:
    """The tree in plain containers, and the member that says what they were, if one is needed.

    That describes a list of pairs: the positions that lead to a container, and it with None for its items.
    """
    notes = []
    for steps, node in nodes(tree, _to_items):
        if type(node) is Tagged and node.kind != "record":
            hollow = dict_like(node, {key: x if type(key) is Attribute else None for key, x in node.items()})
        elif type(node) is dict and Attribute in map(type, node):
            hollow = {key: x for key, x in node.items() if type(key) is Attribute}
        else:
            continue
        if describe_tree(hollow)[1]:
            where = shown(dotted(tuple(key for _, key in steps))) if steps else "the tree"
            raise InteropTypeError(f"This format cannot hold a tensor as an attribute of {where}.", remedy)
        notes.append([[position for position, _ in steps], hollow])
    return _Untagging().rebuilt(tree), {MEMBER: to_text(describe_tree(notes)[0]).encode()} if notes else {}


def put_tags_back(tree: Tree, text: bytes) -> Tree:
    root: dict[Any, Any] = {}  # by position, with a container's own note under None
    for place, hollow in read_tree(read_description(text.decode()), {}):
        notes = root
        for position in place:
            notes = notes.setdefault(position, {})
        notes[None] = hollow
    return _with_tags(tree, root)


def _with_tags(node: Any, notes: dict[Any, Any]) -> Any:
    hollow, made = notes.pop(None, {}), {}
    for position, (key, child) in enumerate((branches(node) or {}).items()):
        made[key] = _with_tags(child, notes.pop(position)) if position in notes else child
    if not notes and isinstance(hollow, dict):
        if type(hollow) is Tagged and list(split(hollow)[0]) == list(range(len(made))):
            return dict_like(hollow, hollow | dict(enumerate(made.values())))
        if type(node) is dict and not split(hollow)[0]:
            return made | hollow
        if type(node) in (list, tuple) and not hollow:
            return type(node)(made.values())
    raise corrupt(f"its member {MEMBER} does not fit its tree")
