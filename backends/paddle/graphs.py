"""Looks into Paddle's gradient graphs, and runs them in the ways that do not crash."""

import inspect
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle.base import core

from interop.backend import Gradients, Tensor

_GRAD_CODE = inspect.unwrap(paddle.grad).__code__
_grad_lock = threading.RLock()


def nodes_under(tensors: Iterable[Tensor], stops: Iterable[Tensor] = ()) -> dict[int, Any]:
    """By address, each node that the tensors lead to, other than through the `stops`."""
    stopped = {x.grad_fn.node_ptr() for x in stops if x.grad_fn is not None}
    found, queue = {}, [x.grad_fn for x in tensors]
    for node in queue:
        if node is not None and (address := node.node_ptr()) not in found and address not in stopped:
            found[address] = node
            queue += node.next_functions
    return found


def python_layers(tensors: Iterable[Tensor]) -> set[str]:
    """The names of the PyLayers under them. A second backward pass through one is a crash."""
    names = {node.name() for node in nodes_under(tensors).values()}
    return {name.removeprefix("GradNodePyLayer_") for name in names if name.startswith("GradNodePyLayer_")}


@contextmanager
def _alone() -> Iterator[None]:
    """paddle.grad keeps its state in one object for the process, and crashes if two calls overlap."""
    with _grad_lock:
        for frame in sys._current_frames().values():
            if any(caller.f_code is _GRAD_CODE for caller, _ in traceback.walk_stack(frame)):
                raise Gradients.error(
                    "A wrapped Paddle function cannot be differentiated while another paddle.grad is "
                    "running, as Paddle would crash. Use loss.backward() for the other gradient."
                )
        yield


def gradients_of(outputs: list[Tensor], inputs: list[Tensor], seeds: list[Tensor]) -> Any:
    with _alone():
        return paddle.grad(outputs, inputs, seeds, retain_graph=True, allow_unused=True)


def differentiable_gradients_of(outputs: list[Tensor], inputs: list[Tensor], seeds: list[Tensor]) -> Any:
    """Built from simple operations. Most fused gradients have no derivative, and that of division crashes."""
    with _alone():
        was_enabled = core._is_eager_prim_enabled()
        core.set_prim_eager_enabled(True)
        try:
            return paddle.grad(
                outputs, inputs, seeds, retain_graph=True, create_graph=True, allow_unused=True
            )
        finally:
            core.set_prim_eager_enabled(was_enabled)


def accumulated_gradients_of(outputs: list[Tensor], leaves: list[Tensor], seeds: list[Tensor]) -> Any:
    """`recompute` hides its weights from the graph, and adds their gradients to `.grad`."""
    with _alone():
        paddle.autograd.backward(outputs, seeds, retain_graph=True)
    return [None if leaf.grad is None else leaf.grad.detach() for leaf in leaves]
