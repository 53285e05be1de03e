"""Gradients for PyTorch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch

from interop.backend import Gradients, Tensor

from . import bridge, graphs, reruns
from .modules import Modules
from .unfused import Unfused

_Function: Any = torch.autograd.Function
_CHEAP_TO_CLONE = 1 << 16  # bytes


class Primitives(Gradients):
    compiler_module = "torch._dynamo"  # it takes seconds to import, so that is left to its users
    omits_derivatives = False
    reading_methods = frozenset({"numpy", "item", "tolist"})
    module_objects = Modules()
    checkpoint_functions = reruns.CHECKPOINT_FUNCTIONS
    checkpoint_at = staticmethod(reruns.checkpoint_at)
    random_state = staticmethod(reruns.random_state)
    set_random_state = staticmethod(reruns.set_random_state)

    @cached_property
    def _transforming(self) -> Any:
        return self.fast_path("transform state", _prove_transform_state)

    @cached_property
    def keeps_graph(self) -> Any:
        return self.fast_path("graph retention", _prove_retention) or (lambda: True)

    @cached_property
    def _storage_users(self) -> Any:
        return self.fast_path("storage users", _prove_storage_users)

    def vjp(
        self, fn: Gradients.Native, inputs: Sequence[Tensor], *, nested: bool = False
    ) -> tuple[list[Tensor], Gradients.Pullback | None]:
        if not inputs:
            return fn(inputs), None
        is_borrowed = nested or torch.is_inference_mode_enabled()  # so the inputs cannot be the leaves
        with torch.inference_mode(False) if is_borrowed else nullcontext(), torch.enable_grad():
            leaves = [(x.clone() if is_borrowed else x).requires_grad_() for x in inputs]
            with Unfused() if nested else nullcontext():
                outputs = fn(list(map(torch.clone if nested else _writable, leaves)))
            # Edges, so that the outputs' memory is not held.
            edges = [graphs.edge_to(y) if y.requires_grad else None for y in outputs]
        pull = graphs.nested_gradients_of if nested else graphs.gradients_of
        return outputs, self.Tape(edges, leaves, pull, torch.zeros_like)

    def custom_op(self, op: Gradients.Operation, inputs: Sequence[Tensor]) -> Sequence[Any]:
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            raise self.unsupported(
                "torch.jit.trace or torch.export, whose graphs cannot call Python", "Use torch.compile."
            )
        return bridge.Site(self, lambda row: op, op.batched, True).apply(None, inputs)

    def stops_on_purpose(
        self, fn: Gradients.Native, inputs: Sequence[Tensor], wanted: Gradients.Subset
    ) -> bool:
        with graphs.NumberWatch() as watch:
            super().stops_on_purpose(fn, inputs, wanted)
        return not watch.has_seen

    def is_plain_mode(self) -> bool:
        """A quick yes if no torch.func transform is active."""
        return bool(self._transforming and not self._transforming())

    def tracks(self, x: Tensor) -> bool:
        return bool(x.requires_grad and torch.is_grad_enabled())

    def clone(self, x: Tensor) -> Tensor:
        return x.clone()

    def owns(self, x: Tensor, pullback: Gradients.Pullback | None) -> bool:
        # Memory that came from elsewhere cannot be resized. A broadcast view cannot be written safely.
        return bool(
            self._storage_users
            and type(x) is torch.Tensor
            and x.is_contiguous()
            and x.untyped_storage().resizable()
            and self._storage_users(x) == 1
        )

    @staticmethod
    def shield(function: Callable[..., Any]) -> Callable[..., Any]:
        bridge.shield_backward_passes()
        return torch.compiler.disable(function)  # type: ignore[no-any-return]


class _Alias(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> Any:
        return cotangent


def _writable(leaf: Any) -> Any:
    """torch refuses to change a leaf in place, and the function may want to."""
    return leaf.clone() if leaf.nbytes <= _CHEAP_TO_CLONE else _Alias.apply(leaf)


def _prove_transform_state() -> Any:
    active = torch._C._are_functorch_transforms_active
    return active if type(active()) is bool else None


def _prove_retention() -> Any:
    keeps = torch._C._autograd._get_current_graph_task_keep_graph
    return keeps if type(keeps()) is bool else None


def _prove_storage_users() -> Callable[[Any], int] | None:
    def users(x: Tensor) -> int:
        storage = x.untyped_storage()
        return int(torch._C._storage_Use_Count(storage._cdata)) - 1  # but for `storage` itself

    sample = torch.empty(2, device="cpu")
    alone, view = users(sample), sample[1:]
    return users if (alone, users(view)) == (1, 2) else None
