"""Gradients for PaddlePaddle.

A PyLayer crashes the process when a backward pass reaches it a second time, even with retain_graph. So the
custom op is a chain of Paddle's own ops, whose values are swapped for ours and whose gradients hooks replace.
"""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import paddle

import interop
from interop.backend import Gradients, Tensor

from . import graphs, reruns
from .modules import Layers
from .traps import Graph

Subset = Gradients.Subset
# The leaves of the nested calls of `vjp` that this code runs inside.
_outer_leaves: ContextVar[tuple[Tensor, ...]] = ContextVar("outer_leaves", default=())


class Primitives(Gradients):
    compiler_module = "paddle.jit"
    reading_methods = frozenset({"numpy", "_getitem_from_offset"})
    module_objects = Layers()
    checkpoint_functions = reruns.CHECKPOINT_FUNCTIONS
    checkpoint_at = staticmethod(reruns.checkpoint_at)
    random_state = staticmethod(reruns.random_state)
    set_random_state = staticmethod(reruns.set_random_state)

    def vjp(
        self, fn: Gradients.Native, inputs: Sequence[Tensor], *, nested: bool = False
    ) -> tuple[list[Tensor], Gradients.Pullback | None]:
        if not inputs:
            return fn(inputs), None
        with paddle.enable_grad():
            leaves = [x.clone() for x in inputs] if nested else inputs
            for leaf in leaves:
                leaf.stop_gradient = False
            outer = _outer_leaves.set((*_outer_leaves.get(), *leaves) if nested else ())
            try:
                outputs = fn([x.clone() if nested else _writable(x) for x in leaves])
            finally:
                _outer_leaves.reset(outer)
            # One root each, even if the function returns a tensor twice.
            roots = [(y.clone() if nested else _alias(y)) if _has_gradient(y) else None for y in outputs]
        graph = Graph(Subset.present(roots).pick(roots), leaves, _outer_leaves.get() if nested else ())
        if nested:
            graph.require_many_passes()
        pull = functools.partial(_nested_gradients_of, graph) if nested else graph.gradients_of
        return outputs, self.Tape(roots, leaves, pull, paddle.zeros_like, bool(graph.python_layers))

    def custom_op(self, op: Gradients.Operation, inputs: Sequence[Tensor]) -> Sequence[Any]:
        if not all(isinstance(x, paddle.Tensor) for x in inputs):
            raise self.unsupported(
                "Paddle's static graphs", "Call it in dynamic mode, or pass full_graph=False to to_static."
            )
        wanted = Subset(map(self.tracks, inputs))
        outputs, pullback = op.forward(inputs, wanted)
        if pullback is None:
            return outputs
        # Aliases, as an input that later takes in an output would form a cycle that is never collected.
        kept = [_alias(x) if want else x.detach() for x, want in zip(inputs, wanted, strict=True)]
        versions = [x.inplace_version for x in kept]

        def backward(cotangents: Sequence[Tensor]) -> list[Any]:
            if [x.inplace_version for x in kept] != versions:
                raise self.error(
                    "An argument of a wrapped function was modified by an inplace operation before the "
                    "backward pass, which needs its old values. Pass a clone, or change it afterwards."
                )
            if not paddle.is_grad_enabled():
                return pullback(cotangents, inputs=kept)
            used = Subset.present(cotangents)
            derivative = pullback.derivatives.reverse(wanted.map(interop.spec, kept), used)
            return wanted.merge(self.custom_op(derivative, [*kept, *used.pick(cotangents)]))

        return _attach(outputs, inputs, backward)

    def tracks(self, x: Tensor) -> bool:
        return bool(paddle.is_grad_enabled() and _has_gradient(x))

    def clone(self, x: Tensor) -> Tensor:
        if not (isinstance(x, paddle.Tensor) and x.is_sparse()):
            return x.clone()
        # Cloning a sparse tensor reads it as a dense one.
        return (
            paddle.sparse.neg(paddle.sparse.neg(x)) if self.tracks(x) else interop.to(x, "paddle", copy=True)
        )

    @staticmethod
    def shield(function: Callable[..., Any]) -> Callable[..., Any]:
        paddle.jit.not_to_static(function)
        set_translator = getattr(paddle.base.core, "set_eval_frame", None)
        if set_translator is None:
            return function
        lock = threading.Lock()

        def untranslated(*arguments: Any) -> Any:
            # The mark stops only the source rewriter. The bytecode one follows every call, and never ends.
            with lock:  # at which another framework's tracer gives up on this frame, with no warning
                translator = set_translator(None)
            try:
                return function(*arguments)
            finally:
                set_translator(translator)

        return paddle.jit.not_to_static(untranslated)  # type: ignore[no-any-return]


def _nested_gradients_of(graph: Graph, roots: list[Tensor], leaves: Any, seeds: Any, final: bool) -> Any:
    if not final and any(x.is_complex() for x in (*leaves, *roots)):
        raise Gradients.unsupported(
            "higher or forward-mode derivatives of a complex Paddle function, which Paddle gets wrong",
            "Write it on real and imaginary parts, or in another framework.",
        )
    with paddle.enable_grad():
        if final:
            return graphs.gradients_of(roots, leaves, seeds)
        found = graphs.differentiable_gradients_of(roots, leaves, seeds, graph.fused())
        if "dropout" not in graph.operations:
            return found
        # It fails if a pass reaches only its mask.
        zero = paddle.add_n(list(map(_one_element, roots))).reshape([]) * 0
        return [g if g is None else g + zero.astype(g.dtype) for g in found]


def _writable(leaf: Any) -> Any:
    """Paddle refuses to change a leaf in place, and the function may want to."""
    alias = _alias(leaf)
    alias.interop_leaf = leaf
    # Only a leaf can take the gradient of a sparse embedding. Any other node reads it as garbage.
    alias.register_hook(lambda g: g if g.is_dense() else interop.to(g, "paddle", layout="dense"))
    return alias


def _attach(outputs: Sequence[Tensor], inputs: Sequence[Tensor], backward: Gradients.Pullback) -> list[Any]:
    """`outputs`, whose gradient with respect to `inputs` is now `backward`."""
    entries = {i: _alias(x) for i, x in enumerate(inputs) if _has_gradient(x)}
    exits = [i for i, y in enumerate(outputs) if _is_inexact(y) and y.is_dense()]
    if not (entries and exits):
        return list(outputs)
    cotangents: dict[int, Any] = {}
    gradients: dict[int, Any] = {}
    count, receivers = len(outputs), list(entries)

    def run(reached: Any) -> None:
        # An interrupted pass may have left cotangents of outputs that this one does not use.
        current = dict(cotangents)
        cotangents.clear()
        used = set(Subset(reached.tolist()).pick(exits))
        found = backward([current[i] if i in used else None for i in range(count)])
        gradients.update({i: found[i] for i in receivers})

    for index, entry in entries.items():
        entry.register_hook(lambda _, index=index: gradients.pop(index))
    # One element for each output, and a path to every input.
    joint = paddle.add_n([_one_element(entry) for entry in entries.values()]).expand([1, len(exits)])
    joint.register_hook(lambda reached: run(reached[0]))
    attached = list(outputs)
    for place, index in enumerate(exits):
        y, element = outputs[index], joint[:, place]
        element.register_hook(paddle.ones_like)
        carrier = _carrier(element, y)
        carrier.data = y
        carrier.register_hook(functools.partial(cotangents.__setitem__, index))
        attached[index] = _alias(carrier)  # the caller's own hooks go on this, and so come before ours
    return attached


def _one_element(x: Tensor) -> Any:
    """One float32 element that depends on `x`. These ops all allow create_graph, unlike as_strided."""
    if 0 in x.shape:
        return x.astype("float32").sum().reshape([1])
    return x.reshape([-1])[:1].astype("float32")


def _carrier(element: Any, like: Any) -> Any:
    """A tensor that depends on `element`, with the shape and dtype of `like`."""
    if not like.ndim:
        return element.reshape([]).astype(like.dtype)
    if 0 in like.shape:
        return element.expand(like.shape).astype(like.dtype)
    return element.expand([math.prod(like.shape)]).astype(like.dtype).reshape(like.shape)


def _alias(x: Tensor) -> Any:
    return x.clone() if 0 in x.shape else x.view(x.shape)


def _is_inexact(x: Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _has_gradient(x: Tensor) -> bool:
    return not x.stop_gradient and _is_inexact(x)
