"""Keeps what a libtorch archive has no place for, such as attributes, in a member that libtorch ignores."""

from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropTypeError
from interop._storage.failures import corrupt, shown
from interop._storage.native.description import describe_tree, read_description, read_tree, to_text
from interop._storage.records.paths import Path, branches, dotted
from interop._storage.records.tagged import Tagged, dict_like
from interop._storage.records.tensors import Record
from interop._trees.attributes import Attribute, split

MEMBER = "extra/interop.json"


def set_forms_aside(tree: Tree, remedy: str) -> tuple[Tree, dict[str, bytes]]:
    """The tree in plain containers, and the member that says what they were, if one is needed.

    That describes a list of pairs: the positions that lead to a container, and it with None for its items.
    """
    notes: list[Any] = []

    def plain(node: Any, place: list[int], path: Path) -> Any:
        children = branches(node)
        if children is None:
            return node
        items, attributes = split(children)
        kind = node.kind if type(node) is Tagged else type(node).__name__
        if kind == "record":
            items = items | attributes
        elif attributes or type(node) is Tagged:
            blanks = dict.fromkeys(items) if type(node) is Tagged else {}
            hollow = dict_like(node, (blanks | {Attribute(k): v for k, v in attributes.items()}).items())
            if describe_tree(hollow)[1]:
                where = shown(dotted(path)) if path else "the tree"
                raise InteropTypeError(
                    f"This format cannot hold a tensor as an attribute of {where}.", remedy
                )
            notes.append([place, hollow])
        made = {
            key: item if isinstance(item, Record) else plain(item, [*place, position], (*path, key))
            for position, (key, item) in enumerate(items.items())
        }
        if kind in ("dict", "record"):
            return made
        return tuple(made.values()) if kind == "tuple" else list(made.values())

    made = plain(tree, [], ())
    return made, {MEMBER: to_text(describe_tree(notes)[0]).encode()} if notes else {}


def put_forms_back(tree: Tree, text: bytes) -> Tree:
    root: dict[Any, Any] = {}  # by position, with a container's own note under None
    for place, hollow in read_tree(read_description(text.decode()), {}):
        notes = root
        for position in place:
            notes = notes.setdefault(position, {})
        notes[None] = hollow
    return _with_forms(tree, root)


def _with_forms(node: Any, notes: dict[Any, Any]) -> Any:
    hollow, made = notes.pop(None, {}), {}
    for position, (key, child) in enumerate((branches(node) or {}).items()):
        made[key] = _with_forms(child, notes.pop(position)) if position in notes else child
    if not notes and isinstance(hollow, dict):
        if type(hollow) is Tagged and list(split(hollow)[0]) == list(range(len(made))):
            return dict_like(hollow, (hollow | dict(enumerate(made.values()))).items())
        if type(node) is dict and not split(hollow)[0]:
            return made | hollow
        if type(node) in (list, tuple) and not hollow:
            return type(node)(made.values())
    raise corrupt(f"its member {MEMBER} does not fit its tree")
