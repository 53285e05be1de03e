"""Flax's variables among the arguments. A function changes those in place, and gets copies of them."""

import sys
from typing import Any

from interop._base.aliases import Tree
from interop._trees.walk import SparingWalk


class _Search(SparingWalk):
    def __init__(self, variable_type: type) -> None:
        self.variable_type = variable_type
        self.found: list[Any] = []

    def children(self, node: Any) -> dict[Any, Any] | None:
        return None if isinstance(node, self.variable_type) else super().children(node)

    def leaf(self, node: Any) -> None:
        if isinstance(node, self.variable_type):
            self.found.append(node)

    def rebuild(self, node: Any, items: dict[Any, Any]) -> None:
        """Nothing is made."""


def variables_in(tree: Tree) -> list[Any]:
    nnx = sys.modules.get("flax.nnx")
    if nnx is None:
        return []
    search = _Search(nnx.Variable)
    search.run(tree, opens_builtins=True)
    return search.found


class Watch:
    """Finds what a function does to the variables among its arguments."""

    def __init__(self, variables: list[Any]) -> None:
        self.variables, self.before = variables, [variable.get_value() for variable in variables]

    def updates(self) -> dict[int, Any]:
        """The new values, by their variable's place among those of the arguments."""
        if not self.variables:
            return {}
        after = (variable.get_value() for variable in self.variables)
        stop = sys.modules["jax"].lax.stop_gradient
        return {index: stop(x) for index, x in enumerate(after) if x is not self.before[index]}
