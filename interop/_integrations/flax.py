"""Flax's variables, which a function changes in place. Its modules are the JAX adapter's business."""

import sys
from typing import Any

from interop._base.aliases import Tensor
from interop._core import to
from interop._protocol.registry import backend_of


def variable_type() -> type | None:
    """None until the program has imported Flax."""
    return getattr(sys.modules.get("flax.nnx"), "Variable", None)


def assign(variable: Any, value: Tensor) -> None:
    variable.set_value(value if backend_of(value) == "jax" else to(value, "jax"))


class VariableWatch:
    """Finds what a function does to some variables."""

    def __init__(self, variables: list[Any]) -> None:
        self.variables, self.before = variables, [variable.get_value() for variable in variables]

    def updates(self) -> dict[int, Tensor]:
        """The new values, by their variable's place in the list."""
        after = (variable.get_value() for variable in self.variables)
        stop = sys.modules["jax"].lax.stop_gradient
        return {index: stop(x) for index, x in enumerate(after) if x is not self.before[index]}
