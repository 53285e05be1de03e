"""Says what a load did not rebuild or did not read."""

from interop._base.aliases import Tree
from interop._base.opaque import Opaque
from interop._storage.failures import listed, shown
from interop._storage.records.paths import WITHIN, dotted, nodes, to_all_parts


def omissions(tree: Tree, notes: list[str]) -> str:
    """The readers' notes and the tree's Opaque records as one message, which is empty if there are none."""
    sentences = list(dict.fromkeys(notes))
    places: dict[str, str] = {}  # where each kind first occurs, in keys and sets too
    for path, node in nodes(tree, to_all_parts, once=True):
        if isinstance(node, Opaque) and node.name not in places:
            steps = tuple(step for step in path if step is not WITHIN)
            places[node.name] = f" at {shown(dotted(steps))}" if steps else ""
    if places:
        named = listed([shown(name) + place for name, place in places.items()])
        sentences.append(
            f"These were not rebuilt, and are interop.Opaque records: {named}. Their data is in .args, "
            ".state and .items."
        )
    return " ".join(sentences)
