"""Keeps what another tool's format has no place for, such as metadata, where that tool does not look."""

from collections import deque
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropTypeError
from interop._storage.failures import OWN_FORMAT, corrupt, shown
from interop._storage.io.reading import Reading
from interop._storage.native.description import describe_tree, read_description, read_tree, to_text
from interop._storage.records.paths import Pairs, branches, dotted, nodes
from interop._storage.records.rebuilding import Rebuilder
from interop._storage.records.tagged import SEQUENCES, dict_like, kind_of, without_attributes
from interop._storage.records.tensors import Record
from interop._trees.attributes import Attribute, split
from interop._trees.containers import PLAIN_TYPES

MEMBER = "extra/interop.json"  # in torch's and libtorch's archives


def _untagged(node: Any) -> Any:
    plain = without_attributes(node)
    return list(plain) if isinstance(plain, deque) else plain


class _Untagging(Rebuilder):
    substitute = staticmethod(_untagged)


def _to_items(path: list[Any], node: Any) -> Pairs:
    """A step is an item's position and its key."""
    items = {} if isinstance(node, Record) else branches(_untagged(node)) or {}
    if not items or PLAIN_TYPES.issuperset(map(type, items.values())):
        return None
    return zip(enumerate(items), items.values(), strict=True)


def untagged(tree: Tree) -> Tree:
    return _Untagging().rebuilt(tree)


def tags_of(tree: Tree, *, of_dicts: bool = True) -> list[Any]:
    """What plain containers lose, as pairs: the positions that lead to one, and it with None for items."""
    tags = []
    for steps, node in nodes(tree, _to_items):
        kind = kind_of(node) if isinstance(node, dict) else None
        if kind in SEQUENCES:
            hollow = dict_like(node, {key: x if type(key) is Attribute else None for key, x in node.items()})
        elif kind == "Counter" or (kind == "dict" and of_dicts and Attribute in map(type, node)):
            hollow = dict_like(node, {key: x for key, x in node.items() if type(key) is Attribute})
        else:
            continue
        if describe_tree(hollow)[1]:
            where = shown(dotted(tuple(key for _, key in steps))) if steps else "the tree"
            raise InteropTypeError(
                f"This format cannot hold a tensor as an attribute of {where}.", OWN_FORMAT
            )
        tags.append([[position for position, _ in steps], hollow])
    return tags


def to_annex(tags: list[Any], metadata: dict[str, str], ties: dict[str, str] | None = None) -> bytes:
    """A description of the tags, with the other two as more keys. It is empty if there is nothing to say."""
    more = {name: part for name, part in {"metadata": metadata, "ties": ties}.items() if part}
    return to_text(describe_tree(tags)[0] | more).encode() if tags or more else b""


def with_annex(tree: Tree, text: bytes, reading: Reading) -> Tree:
    annex = read_description(text.decode())
    reading.add_metadata(annex.get("metadata", {}))
    for name, first in annex.get("ties", {}).items():
        if not (isinstance(tree[name], Record) and isinstance(tree[first], Record)):
            raise corrupt("interop's annex does not fit its tree")
        tree[name] = tree[first]
    root: dict[Any, Any] = {}  # by position, with a container's own note under None
    for place, hollow in read_tree(annex, {}):
        notes = root
        for position in place:
            notes = notes.setdefault(position, {})
        notes[None] = hollow
    return _with_tags(tree, root) if root else tree


def _with_tags(node: Any, notes: dict[Any, Any]) -> Any:
    hollow, made = notes.pop(None, {}), {}
    for position, (key, child) in enumerate((branches(node) or {}).items()):
        made[key] = _with_tags(child, notes.pop(position)) if position in notes else child
    if not notes and isinstance(hollow, dict):
        if kind_of(hollow) in SEQUENCES and list(split(hollow)[0]) == list(range(len(made))):
            return dict_like(hollow, hollow | dict(enumerate(made.values())))
        if isinstance(node, dict) and kind_of(node) in ("dict", kind_of(hollow)) and not split(hollow)[0]:
            return dict_like(hollow, made | hollow)
        if type(node) in (list, tuple) and not hollow:
            return type(node)(made.values())
    raise corrupt("interop's annex does not fit its tree")
