"""Paddle's layers, for interop.functional."""

from collections.abc import Sequence
from typing import Any

import paddle

from interop.backend import Gradients, Tensor

from .graphs import addresses_of, node_of, nodes_under


class Layers(Gradients.ModuleObjects):
    module_type, tensor_type = paddle.nn.Layer, paddle.Tensor

    def named(self, module: Any) -> dict[str, Tensor]:
        found = dict(module.named_parameters()) | dict(module.named_buffers())
        # A recurrent layer has a buffer that holds nothing.
        return {name: x for name, x in found.items() if x._is_initialized()}

    def trainable(self, module: Any) -> set[str]:
        return {name for name, weight in module.named_parameters() if not weight.stop_gradient}

    def parts(self, module: Any) -> list[Any]:
        return list(module.sublayers(include_self=True))

    def is_copyable(self, part: Any) -> bool:
        is_static = type(vars(part).get("forward")).__name__.endswith("StaticFunction")
        return not (is_static or isinstance(part, paddle.jit.TranslatedLayer))

    def has_gradient(self, x: Tensor) -> bool:
        return not x.stop_gradient

    def detached(self, x: Tensor) -> Tensor:
        return x.detach()

    def clone(self, x: Tensor) -> Tensor:
        return x.clone() if _has_values(x) else x

    def checksums(self, tensors: Sequence[Tensor]) -> list[Any] | None:
        return [repr(_total(x.detach()).item()) if _has_values(x) else None for x in tensors]

    def reached(
        self, outputs: Sequence[Tensor], given: Sequence[Tensor], own: dict[str, Tensor]
    ) -> list[str]:
        nodes = nodes_under(map(node_of, outputs), addresses_of(given))
        return [name for name, x in own.items() if (node := node_of(x)) and node.node_ptr() in nodes]

    def as_weight(self, x: Tensor) -> Tensor:
        """Each recomputed block frees the graph down to its weights, so a shared one has to be a leaf."""
        return getattr(x, "interop_leaf", x)


def _has_values(x: Tensor) -> bool:
    return bool(x._is_initialized() and x.is_dense() and 0 not in x.shape)


def _total(x: Tensor) -> Tensor:
    """Of the squares, since clipping or rescaling weights around zero may leave their sum as it was."""
    x = x.abs() if x.is_complex() else x if x.dtype == paddle.float64 else x.astype("float32")
    flat = x.reshape([-1])
    return paddle.dot(flat, flat)
