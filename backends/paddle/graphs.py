"""Looks into Paddle's gradient graphs, and runs them in the ways that do not crash."""

import ctypes
import functools
import inspect
import sys
import threading
import traceback
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle.base import core

import interop
from interop.backend import Gradients, Tensor

_GRAD_CODE = inspect.unwrap(paddle.grad).__code__
_grad_lock = threading.RLock()


@functools.cache
def _leaks_nodes() -> bool:
    """Whether each read of `grad_fn` leaves a reference behind, which would keep the whole graph."""
    leaf = paddle.zeros([1])
    leaf.stop_gradient = False
    node = leaf.grad_fn
    before = sys.getrefcount(node)
    return node is not None and leaf.grad_fn is node and sys.getrefcount(node) == before + 1


def node_of(x: Tensor) -> Any:
    node = x.grad_fn
    if node is not None and _leaks_nodes():
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


def addresses_of(tensors: Iterable[Tensor]) -> set[int]:
    return {node.node_ptr() for node in map(node_of, tensors) if node is not None}


def nodes_under(roots: Iterable[Any], stopped: Container[int] = ()) -> dict[int, Any]:
    """By address, each node that the `roots` lead to, other than through the `stopped` ones."""
    found, queue = {}, list(roots)
    for node in queue:
        if node is not None and (address := node.node_ptr()) not in found and address not in stopped:
            found[address] = node
            queue += node.next_functions
    return found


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


def differentiable_gradients_of(
    outputs: list[Tensor], inputs: list[Tensor], seeds: list[Tensor], fused: Iterable[str]
) -> Any:
    """Built from simple operations where Paddle can do that, but for the `fused` operations."""
    with _alone():
        was_enabled = core._is_eager_prim_enabled()
        core.set_prim_eager_enabled(True)
        for name in fused:
            core._add_skip_comp_ops(f"{name}_grad")
        try:
            return paddle.grad(
                outputs, inputs, seeds, retain_graph=True, create_graph=True, allow_unused=True
            )
        finally:
            core.set_prim_eager_enabled(was_enabled)
            for name in fused:
                core._remove_skip_comp_ops(f"{name}_grad")


def accumulated_gradients_of(outputs: list[Tensor], leaves: list[Tensor], seeds: list[Tensor]) -> Any:
    """By `backward`, which skips no part of the graph, and also adds to the `.grad` of other weights."""
    with _alone():
        try:
            paddle.autograd.backward(outputs, seeds, retain_graph=True)
            return [None if leaf.grad is None else _dense_copy(leaf.grad) for leaf in leaves]
        finally:
            for leaf in leaves:
                leaf.clear_gradient(False)


def _dense_copy(gradient: Tensor) -> Any:
    return (
        gradient.detach().clone() if gradient.is_dense() else interop.to(gradient, "paddle", layout="dense")
    )
