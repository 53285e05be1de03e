"""Looks into torch's gradient graphs, and runs them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

from interop.backend import Gradients, Tensor

from .unfused import LAST_RIGHT_NODE


def nodes_under(roots: Iterable[Any], stops: Iterable[Any] = ()) -> Iterator[Any]:
    """Each node that the `roots` lead to, other than through the `stops`."""
    seen = {None, *stops}
    nodes = [root for root in dict.fromkeys(roots) if root not in seen]
    seen.update(nodes)
    for node in nodes:
        yield node
        for after, _ in node.next_functions:
            if after not in seen:
                seen.add(after)
                nodes.append(after)


def edge_to(y: Tensor) -> Any:
    """In torch 2.8, an edge does not keep the node of a custom function alive. Another node does."""
    is_custom = isinstance(y.grad_fn, torch.autograd.function.BackwardCFunction)
    return get_gradient_edge(y.view_as(y) if is_custom and y.layout == torch.strided else y)


def _is_reentrant(node: Any) -> bool:
    """Such a checkpoint hides its weights from the graph, and adds their gradients to `.grad`."""
    return bool(node.name() == "CheckpointFunctionBackward")


def gradients_of(edges: list[Any], leaves: list[Tensor], seeds: list[Tensor], final: bool) -> Any:
    """None for a leaf that no edge leads to. The graph is kept."""

    def has_checkpoint() -> bool:
        return any(map(_is_reentrant, nodes_under(edge.node for edge in edges)))

    try:
        found = list(torch.autograd.grad(edges, leaves, seeds, retain_graph=True, allow_unused=True))
    except RuntimeError:
        if not has_checkpoint():
            raise
    else:
        if all(gradient is not None for gradient in found) or not has_checkpoint():
            return found
    try:
        torch.autograd.backward(edges, seeds, retain_graph=True)
        return [leaf.grad for leaf in leaves]
    finally:
        for leaf in leaves:
            leaf.grad = None


def nested_gradients_of(edges: list[Any], leaves: list[Tensor], seeds: list[Tensor], final: bool) -> Any:
    """The same, but unless they are `final` they can be differentiated."""
    with torch.inference_mode(False), ExitStack() as stack:
        if not final:
            seeds = [c if c.requires_grad else c.clone().requires_grad_() for c in seeds]
            _watch_custom_functions(edges, stack)
        return torch.autograd.grad(
            edges, leaves, seeds, retain_graph=True, create_graph=not final, allow_unused=True
        )


def _watch_custom_functions(edges: list[Any], stack: ExitStack) -> None:
    """torch takes a backward pass that it cannot follow for a constant, and its derivatives for zeros."""

    def check(name: str, gradients: Sequence[Tensor], cotangents: Sequence[Tensor]) -> None:
        if not any(c is not None and c.requires_grad for c in cotangents):
            return
        for g in gradients:
            if g is not None and (
                g.grad_fn.name().endswith("::Error") if g.grad_fn else not g.requires_grad and g.any()
            ):
                raise Gradients.error(
                    f"{name} can be differentiated only once, in reverse mode. Write its backward in torch's "
                    "ops."
                )

    for node in nodes_under(edge.node for edge in edges):
        if _is_reentrant(node):
            raise NotImplementedError("its checkpoint needs use_reentrant=False")
        if LAST_RIGHT_NODE.search(node.name()):
            raise NotImplementedError("it has to call its norm through torch.nn or torch.nn.functional")
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            stack.enter_context(node.register_hook(partial(check, node.name())))


class NumberWatch(TorchFunctionMode):  # type: ignore[misc]
    """Notices `float(x)`, which a profiler does not see."""

    has_seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_seen |= getattr(func, "__name__", "") in ("__float__", "__complex__", "__dlpack__")
        return func(*args, **kwargs or {})
