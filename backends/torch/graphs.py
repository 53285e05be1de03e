"""Looks into torch's gradient graphs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from interop.backend import Tensor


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


def is_reentrant(node: Any) -> bool:
    """Such a checkpoint hides its weights from the graph, and adds their gradients to `.grad`."""
    return bool(node.name() == "CheckpointFunctionBackward")


def gradients_of(edges: Sequence[Any], leaves: list[Tensor], seeds: Sequence[Tensor]) -> list[Any]:
    """None for a leaf that no edge leads to. The graph is kept."""

    def has_checkpoint() -> bool:
        return any(map(is_reentrant, nodes_under(edge.node for edge in edges)))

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


class NumberWatch(TorchFunctionMode):  # type: ignore[misc]
    """Notices `float(x)`, which a profiler does not see."""

    has_seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_seen |= getattr(func, "__name__", "") in ("__float__", "__complex__", "__dlpack__")
        return func(*args, **kwargs or {})
