"""Containers with their tensors taken out, to be filled with another framework's."""

from collections.abc import Sequence
from typing import Any

from interop._core import map_leaves
from interop._tree import flatten, paths


class Slot:
    """Stands for the tensor at an index of a flat list."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = index


def fill(skeleton: Any, tensors: Sequence[Any]) -> Any:
    if type(skeleton) is Slot:
        return tensors[skeleton.index]
    return map_leaves(lambda leaf: tensors[leaf.index] if type(leaf) is Slot else leaf, skeleton)


def by_path(tree: Any) -> dict[str, Any]:
    return dict(zip(paths(tree), flatten(tree), strict=True))


def path_of(skeleton: Any, index: int) -> str:
    return next(
        path for path, leaf in by_path(skeleton).items() if type(leaf) is Slot and leaf.index == index
    )
