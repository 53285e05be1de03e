"""torch's modules, for interop.functional."""

from collections.abc import Sequence
from typing import Any

import torch

from interop.backend import Gradients, Tensor

from .graphs import nodes_under


class Modules(Gradients.ModuleObjects):
    module_type, tensor_type = torch.nn.Module, torch.Tensor

    def named(self, module: Any) -> dict[str, Tensor]:
        return dict(module.named_parameters()) | dict(module.named_buffers())

    def trainable(self, module: Any) -> set[str]:
        return {name for name, weight in module.named_parameters() if weight.requires_grad}

    def parts(self, module: Any) -> list[Any]:
        return list(module.modules())

    def is_copyable(self, part: Any) -> bool:
        return not isinstance(part, getattr(torch.jit, "ScriptModule", ()))

    def has_gradient(self, x: Tensor) -> bool:
        return bool(x.requires_grad)

    def detached(self, x: Tensor) -> Tensor:
        return x.detach()

    def clone(self, x: Tensor) -> Tensor:
        return x.clone()

    def checksums(self, tensors: Sequence[Tensor]) -> list[Any] | None:
        if any(x.is_meta or torch.func.debug_unwrap(x, recurse=False) is not x for x in tensors):
            return None
        return [repr(_total(x.detach()).tolist()) for x in tensors]  # as text, so that NaN equals itself

    def reached(
        self, outputs: Sequence[Tensor], given: Sequence[Tensor], own: dict[str, Tensor]
    ) -> list[str]:
        names = {id(x): name for name, x in own.items()}
        nodes = nodes_under((y.grad_fn for y in outputs), (x.grad_fn for x in given))
        leaves = {
            id(node.variable) for node in nodes if not node.next_functions and hasattr(node, "variable")
        }
        return [names[leaf] for leaf in leaves.union(map(id, outputs)) - set(map(id, given)) if leaf in names]


def _total(x: Tensor) -> Tensor:
    """A norm, since clipping or rescaling weights around zero may leave their sum as it was."""
    x = x if x.layout == torch.strided else x.to_dense()
    return torch.linalg.vector_norm(x if x.dtype.itemsize > 2 and x.dtype.is_floating_point else _real(x))


def _real(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.float()
