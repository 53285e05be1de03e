"""Containers as flat lists of leaves."""

from collections.abc import Iterator
from typing import Any

from interop._containers import children, step_name
from interop._convert import is_container
from interop._core import map_leaves


def flatten(tree: Any) -> list[Any]:
    """Every leaf, tensor or not, in order. Cycles and deep nesting are refused."""
    leaves: list[Any] = []

    def collect(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    map_leaves(collect, tree)
    return leaves


def paths(tree: Any, prefix: str = "") -> Iterator[str]:
    """The path of each leaf of a tree that `flatten` has accepted, for use in messages."""
    if is_container(tree):
        for key, child in children(tree).items():
            yield from paths(child, prefix + step_name(tree, key))
    else:
        yield prefix
