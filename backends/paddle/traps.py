"""The gradients that Paddle 3.3 crashes on or gets wrong, and the ways around them."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from interop.backend import Gradients, Tensor

from .graphs import accumulated_gradients_of, addresses_of, gradients_of, node_of, nodes_under

# On the CPU, these crash or are wrong unless the gradients of these operands are computed too.
_NEEDS_OPERANDS = {
    "solve": (0, 1),
    "cholesky_solve": (0, 1),
    "triangular_solve": (1,),
    "cross": (0, 1),
    "prelu": (0,),
    "grid_sample": (0,),
    "layer_norm": (1,),
}
# Their fused gradients have no derivative, or one that crashes. Paddle's versions from simple operations do.
_DECOMPOSED = {
    *("divide", "softmax", "gelu", "erf", "max", "min", "prod", "cumsum", "cumprod", "roll", "flip"),
    *("gather", "gather_nd", "scatter", "scatter_nd_add", "split", "split_with_num", "elementwise_pow"),
    *("maximum", "minimum", "slice", "stack", "concat", "pad", "tile", "expand", "silu", "abs", "exp"),
    *("cast", "dropout"),
}
_PYTHON_LAYER = "GradNodePyLayer_"


@functools.cache
def _operation(node_name: str) -> str:
    if node_name.startswith(_PYTHON_LAYER):
        return node_name
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", node_name.partition("GradNode")[0]).lower()


class Graph:
    """What lies between some outputs and the leaves that want a gradient."""

    def __init__(self, outputs: Sequence[Tensor], leaves: Sequence[Tensor], outer: Sequence[Tensor]) -> None:
        """`outer` are the leaves by which its gradients will be differentiated."""
        nodes = nodes_under(map(node_of, outputs))
        named = [(_operation(node.name()), node) for node in nodes.values()]
        # Then they will be differentiated only with respect to their cotangents.
        self._is_linear = addresses_of(outer).isdisjoint(nodes)
        self.operations = {name for name, _ in named}
        # A second backward pass through one of these is a crash.
        self.python_layers = {name for name in self.operations if name.startswith(_PYTHON_LAYER)}
        # `recompute` hides its weights from the graph, and adds their gradients to `.grad`.
        self._needs_backward = any("Recompute" in name for name in self.python_layers)
        self._fault = ""
        on_cpu = any(x.place.is_cpu_place() for x in outputs)
        for name, node in named if on_cpu else ():
            if name == "qr" or (name == "group_norm" and len(node.next_functions) == 1):
                self._fault = f"{name} in this form. Write it from simpler operations, or give vjp="
            elif name in _NEEDS_OPERANDS:
                edges = node.next_functions
                needed = [edges[index] for index in _NEEDS_OPERANDS[name] if index < len(edges)]
                if any(edge is None for edge in needed):
                    self._fault = f"{name} with a frozen operand. Set stop_gradient=False on all of them"
                elif not self._needs_backward:
                    wanted = addresses_of(leaves)
                    self._needs_backward = any(wanted.isdisjoint(nodes_under([edge])) for edge in needed)

    def _require_sound(self) -> None:
        if self._fault:
            raise Gradients.error(f"Paddle crashes on, or gets wrong, the gradient of {self._fault}.")

    def gradients_of(self, roots: list[Tensor], leaves: Any, seeds: list[Tensor], final: bool) -> Any:
        self._require_sound()
        return (accumulated_gradients_of if self._needs_backward else gradients_of)(roots, leaves, seeds)

    def require_many_passes(self) -> None:
        """For nested differentiation, which asks for the gradients of few tensors at a time."""
        self._require_sound()
        if found := self.python_layers | self.operations.intersection(_NEEDS_OPERANDS) - {"layer_norm"}:
            raise NotImplementedError(f"{min(found).removeprefix(_PYTHON_LAYER)} allows no such pass")

    def fused(self) -> set[str]:
        """The operations whose gradients are not to be decomposed, when those will be differentiated."""
        # The first aborts. The others take their own derivatives for zeros.
        broken = {name for name in self.operations if name == "pnorm" or re.search("conv.*_double", name)}
        if broken:
            raise NotImplementedError(f"the gradient of {min(broken)} has no derivative")
        decomposed = _DECOMPOSED | ({"layer_norm"} if self._is_linear else set())
        return {name for name in self.operations - decomposed if not name.endswith(("_double", "_triple"))}
