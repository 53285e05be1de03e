"""Gradients for PaddlePaddle.

A PyLayer crashes the process when a backward pass reaches it a second time, even with retain_graph. So the
custom op is a chain of Paddle's own ops, whose values are swapped for ours and whose gradients hooks replace.
"""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import paddle

import interop
from interop.backend import Gradients, Tensor

from . import graphs, replays
from .modules import Layers
from .traps import Graph


class Primitives(Gradients):
    compiler_module = "paddle.jit"
    reading_methods = frozenset({"numpy", "_getitem_from_offset"})
    module_objects = Layers()
    checkpoint_functions = replays.CHECKPOINT_FUNCTIONS
    checkpoint_at = staticmethod(replays.checkpoint_at)
    random_state = staticmethod(replays.random_state)
    set_random_state = staticmethod(replays.set_random_state)

    def vjp(
        self, fn: Callable[[Sequence[Tensor]], list[Tensor]], inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], Gradients.Pullback | None]:
        if not any(wanted):
            return fn(inputs), None
        leaves = list(compress(inputs, wanted))
        for leaf in leaves:
            leaf.stop_gradient = False
        with paddle.enable_grad():
            outputs = fn([x if x.stop_gradient else _writable(x) for x in inputs])
            # One root each, even if the function returns a tensor twice.
            roots = [_alias(y) if _has_gradient(y) else None for y in outputs]
        graph = Graph([y for y in roots if y is not None], leaves)
        pull = graphs.accumulated_gradients_of if graph.needs_backward else graphs.gradients_of

        def pullback(cotangents: Sequence[Tensor]) -> list[Any]:
            used = [y is not None and c is not None for y, c in zip(roots, cotangents, strict=True)]
            found = [None] * len(leaves)
            if any(used):
                ends, seeds = list(compress(roots, used)), list(compress(cotangents, used))
                graph.require_sound()
                found = pull(ends, leaves, seeds)
            gradients = (paddle.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True))
            given = [next(gradients) if want else None for want in wanted]
            return self.Unreached(given) if all(g is None for g in found) else given

        pullback.is_single_use = bool(graph.python_layers)  # type: ignore[attr-defined]
        return outputs, pullback

    def nested_vjp(self, fn: Any, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> Any:
        with paddle.enable_grad():
            sources = [x.clone() for x in inputs]
            leaves = list(compress(sources, wanted))
            for leaf in leaves:
                leaf.stop_gradient = False
            outputs = fn([x.clone() for x in sources])
            roots = [y.clone() if _has_gradient(y) else None for y in outputs]
        graph = Graph([y for y in roots if y is not None], leaves)
        graph.require_many_passes()
        is_linear = not any(map(_has_gradient, inputs))

        def pullback(cotangents: Sequence[Tensor], final: bool) -> list[Any]:
            used = [y is not None and c is not None for y, c in zip(roots, cotangents, strict=True)]
            if not final and any(x.is_complex() for x in (*leaves, *compress(outputs, used))):
                raise self.unsupported(
                    "higher or forward-mode derivatives of a complex Paddle function, which Paddle gets "
                    "wrong",
                    "Write it on real and imaginary parts, or in another framework.",
                )
            found = [None] * len(leaves)
            if any(used):
                with paddle.enable_grad():
                    ends, seeds = list(compress(roots, used)), list(compress(cotangents, used))
                    if final:
                        found = graphs.gradients_of(ends, leaves, seeds)
                    else:
                        found = graphs.differentiable_gradients_of(
                            ends, leaves, seeds, graph.fused(is_linear)
                        )
                        if "dropout" in graph.operations:  # it fails if a pass reaches only its mask
                            zero = paddle.add_n(list(map(_one_element, ends))).reshape([]) * 0
                            found = [g if g is None else g + zero.astype(g.dtype) for g in found]
            gradients = (paddle.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True))
            return [next(gradients) if want else None for want in wanted]

        return outputs, pullback

    def custom_op(self, op: Gradients.Operation, inputs: Sequence[Tensor]) -> Sequence[Any]:
        if not all(isinstance(x, paddle.Tensor) for x in inputs):
            raise self.unsupported(
                "Paddle's static graphs", "Call it in dynamic mode, or pass full_graph=False to to_static."
            )
        wanted = [self.tracks(x) for x in inputs]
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
            used = [c is not None for c in cotangents]
            specs = [interop.spec(x) if want else None for x, want in zip(kept, wanted, strict=True)]
            found = iter(
                self.custom_op(
                    pullback.derivatives.reverse(specs, used), [*kept, *compress(cotangents, used)]
                )
            )
            return [next(found) if want else None for want in wanted]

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


def _writable(leaf: Any) -> Any:
    """Paddle refuses to change a leaf in place, and the function may want to."""
    alias = _alias(leaf)
    alias.interop_leaf = leaf
    # Only a leaf can take the gradient of a sparse embedding. Any other node reads it as garbage.
    alias.register_hook(lambda g: g if g.is_dense() else interop.to(g, "paddle", layout="dense"))
    return alias


def _attach(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], backward: Callable[[Sequence[Tensor]], list[Tensor]]
) -> list[Any]:
    """`outputs`, whose gradient with respect to `inputs` is now `backward`. Either list may hold None."""
    entries = {i: _alias(x) for i, x in enumerate(inputs) if x is not None and _has_gradient(x)}
    exits = [i for i, y in enumerate(outputs) if y is not None and _is_inexact(y) and y.is_dense()]
    if not (entries and exits):
        return list(outputs)
    cotangents: dict[int, Any] = {}
    gradients: dict[int, Any] = {}
    count, receivers = len(outputs), list(entries)

    def run(reached: Any) -> None:
        # An interrupted pass may have left cotangents of outputs that this one does not use.
        current = dict(cotangents)
        cotangents.clear()
        used = set(compress(exits, reached.tolist()))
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
        carrier = _spread(element, y)
        carrier.data = y
        carrier.register_hook(functools.partial(cotangents.__setitem__, index))
        attached[index] = _alias(carrier)  # the caller's own hooks go on this, and so come before ours
    return attached


def _one_element(x: Tensor) -> Any:
    """One float32 element that depends on `x`. These ops all allow create_graph, unlike as_strided."""
    if 0 in x.shape:
        return x.astype("float32").sum().reshape([1])
    return x.reshape([-1])[:1].astype("float32")


def _spread(element: Any, like: Any) -> Any:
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
