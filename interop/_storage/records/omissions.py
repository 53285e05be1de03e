"""Says what a load did not rebuild or did not read."""

from typing import Any

from interop._base.aliases import Tree
from interop._base.opaque import Opaque
from interop._storage.failures import listed, shown
from interop._storage.records.paths import Path, branches, dotted, objects_in
from interop._trees.containers import PLAIN_TYPES


def _first_paths(tree: Tree) -> dict[str, Path]:
    """Where each kind of Opaque first occurs, in keys and sets too."""
    found: dict[str, Path] = {}
    seen: set[int] = set()

    def look(node: Any, path: Path) -> None:
        if id(node) in seen:
            return
        seen.add(id(node))
        if isinstance(node, Opaque):
            found.setdefault(node.name, path)
        for key in node if isinstance(node, dict | set | frozenset) else ():
            if type(key) not in PLAIN_TYPES:
                look(key, path)
        for key, child in enumerate(node) if isinstance(node, list) else (branches(node) or {}).items():
            if type(child) not in PLAIN_TYPES:
                look(child, (*path, key))

    look(tree, ())
    return found


def omissions(tree: Tree, notes: list[str]) -> str:
    """The readers' notes and the tree's Opaque records as one message, which is empty if there are none."""
    sentences = list(dict.fromkeys(notes))
    if Opaque in map(type, objects_in(tree)):
        found = _first_paths(tree).items()
        named = listed([shown(name) + f" at {shown(dotted(path))}" * bool(path) for name, path in found])
        sentences.append(
            f"These were not rebuilt, and are interop.Opaque records: {named}. Their data is in .args, "
            ".state and .items."
        )
    return " ".join(sentences)
