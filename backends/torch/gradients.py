"""Gradients for PyTorch."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.graph import get_gradient_edge

from interop.backend import Gradients, Spec, Tensor

from . import replays
from .graphs import NumberWatch, gradients_of, is_reentrant, nodes_under
from .modules import Modules
from .unfused import LAST_RIGHT_NODE, Unfused

_Function: Any = torch.autograd.Function
_CHEAP_TO_CLONE = 1 << 16  # bytes


class Primitives(Gradients):
    compiler_module = "torch._dynamo"  # it takes seconds to import, so that is left to its users
    omits_derivatives = False
    reading_methods = frozenset({"numpy", "item", "tolist"})
    module_objects = Modules()
    checkpoint_functions = replays.CHECKPOINT_FUNCTIONS
    checkpoint_at = staticmethod(replays.checkpoint_at)
    random_state = staticmethod(replays.random_state)
    set_random_state = staticmethod(replays.set_random_state)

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
        self, fn: Callable[[Sequence[Tensor]], list[Tensor]], inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], Gradients.Pullback | None]:
        if not any(wanted):
            return fn(inputs), None
        if torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                return self.vjp(fn, [x.clone() for x in inputs], wanted)
        with torch.enable_grad():
            leaves = [x.requires_grad_() for x, want in zip(inputs, wanted, strict=True) if want]
            outputs = fn([_writable(x) if x.requires_grad else x for x in inputs])
            # Edges, so that the outputs' memory is not held.
            edges = [_edge_to(y) if y.requires_grad else None for y in outputs]

        def pullback(cotangents: Sequence[Tensor]) -> list[Any]:
            used = [(e, c) for e, c in zip(edges, cotangents, strict=True) if e is not None and c is not None]
            found = [None] * len(leaves)
            if used:
                roots, seeds = zip(*used, strict=True)
                found = gradients_of(roots, leaves, seeds)
            gradients = (torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True))
            given = [next(gradients) if want else None for want in wanted]
            return self.Unreached(given) if all(g is None for g in found) else given

        return outputs, pullback

    def nested_vjp(self, fn: Any, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> Any:
        with torch.inference_mode(False), torch.enable_grad():
            sources = [
                x.clone().requires_grad_(x.requires_grad or want)
                for x, want in zip(inputs, wanted, strict=True)
            ]
            with Unfused():
                outputs, leaves = fn([x.clone() for x in sources]), list(compress(sources, wanted))

        def pullback(cotangents: Sequence[Tensor], final: bool) -> list[Any]:
            used = [y.requires_grad and c is not None for y, c in zip(outputs, cotangents, strict=True)]
            roots, seeds, found = (
                list(compress(outputs, used)),
                list(compress(cotangents, used)),
                [None] * len(leaves),
            )
            with torch.inference_mode(False), ExitStack() as stack:
                if not final:
                    seeds = [c if c.requires_grad else c.clone().requires_grad_() for c in seeds]
                    _watch_custom_functions(roots, stack)
                if roots:
                    found = torch.autograd.grad(
                        roots, leaves, seeds, retain_graph=True, create_graph=not final, allow_unused=True
                    )
                return _spread(
                    wanted,
                    [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)],
                )

        return outputs, pullback

    def custom_op(self, op: Gradients.Operation, inputs: Sequence[Tensor]) -> Sequence[Any]:
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            raise self.unsupported(
                "torch.jit.trace or torch.export, whose graphs cannot call Python", "Use torch.compile."
            )
        return self.apply(_Step(self, lambda row: op, op.batched, True), None, inputs)

    def apply(self, step: "_Step", row: Tensor, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """`row` is the number that the differentiated step gave, if this is a derivative under torch.func."""
        enabled, is_plain = torch.is_grad_enabled(), row is None and self.is_plain_mode()
        if enabled:  # torch does not count the changes to an inference tensor
            inputs = [x.clone() if x.is_inference() else x for x in inputs]
        step.wanted = [
            enabled and (x.requires_grad or (not is_plain and _requires_grad_at_any_level(x))) for x in inputs
        ]
        if getattr(forward_ad, "_current_level", 0) >= 0:
            step.wanted = [want or _may_have_tangent(x) for want, x in zip(step.wanted, inputs, strict=True)]
        if is_plain:
            return _Bridge.apply(step, *inputs)  # type: ignore[no-any-return]
        return _TransformableBridge.apply(step, row, *inputs)[:-1]  # type: ignore[no-any-return]

    def stops_on_purpose(self, fn: Any, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> bool:
        with NumberWatch() as watch:
            self.vjp(fn, inputs, wanted)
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
        _shield_backward_passes()
        return torch.compiler.disable(function)  # type: ignore[no-any-return]


class _Step:
    """The state of one call, from its forward pass to its backward pass."""

    __slots__ = ("batched", "is_call", "op_for", "primitives", "pullbacks", "wanted")

    def __init__(
        self,
        primitives: Primitives,
        op_for: Callable[[int], Gradients.Operation],
        batched: bool,
        is_call: bool = False,
    ) -> None:
        """`op_for` gives a derivative's operation for a row of the step that it differentiates."""
        self.primitives, self.op_for, self.batched, self.is_call = primitives, op_for, batched, is_call
        self.wanted: list[bool] = []
        self.pullbacks: list[Gradients.ForeignPullback] = []  # under vmap, one for each row

    def run(self, row: int, inputs: Sequence[Tensor]) -> list[Any]:
        outputs, pullback = self.op_for(row).forward(inputs, self.wanted)
        if pullback:
            self.pullbacks.append(pullback)
        return outputs

    def save(self, ctx: Any, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        ctx.step = self
        if self.pullbacks:
            ctx.set_materialize_grads(False)
            # The other framework may read the inputs' memory again, so torch is to watch for changes.
            ctx.save_for_backward(*tensors)
            if getattr(forward_ad, "_current_level", 0) >= 0:
                ctx.save_for_forward(*tensors)
                ctx.outputs = [_spec(y) if y.is_floating_point() or y.is_complex() else None for y in outputs]

    def _derivative(self, choose: Callable[[Gradients.Derivatives], Gradients.Operation]) -> "_Step":
        pullbacks = list(self.pullbacks)
        return _Step(self.primitives, lambda row: choose(pullbacks[row].derivatives), self.batched)

    def pull(self, row: Tensor, inputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Any]:
        specs = [_spec(x) if want else None for x, want in zip(inputs, self.wanted, strict=True)]
        used = [c is not None for c in cotangents]
        step = self._derivative(lambda derivatives: derivatives.reverse(specs, used))
        seeds = [c.to_dense() if c.is_sparse else c for c in compress(cotangents, used)]
        return _spread(self.wanted, self.primitives.apply(step, row, [*inputs, *seeds]))

    def push(self, ctx: Any, row: Tensor, inputs: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Any]:
        given, specs = [tangent is not None for tangent in tangents], ctx.outputs
        step = self._derivative(lambda derivatives: derivatives.forward(given, specs))
        # torch turns forward mode off here, which would hide this step from an outer jvp and give it zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [unpack_dual(x).primal if flag else x for x, flag in zip(inputs, given, strict=True)]
            found = self.primitives.apply(step, row, [*primals, *compress(tangents, given)])
        return _spread([spec is not None for spec in specs], found)

    def saved(self, ctx: Any) -> Any:
        if not self.pullbacks:
            raise Gradients.error(
                "Trying to backward through a wrapped function a second time, after its graph was freed. "
                "Pass retain_graph=True to the first backward pass."
            )
        try:
            return ctx.saved_tensors
        except RuntimeError as error:
            if "inplace" not in str(error):
                raise
            raise Gradients.error(
                "An argument of a wrapped function was modified by an inplace operation before the backward "
                "pass, which needs its old values. Pass a clone, or change it afterwards."
            ) from error


def _spec(x: Tensor) -> Spec:
    return Spec("torch", str(x.dtype).removeprefix("torch."), tuple(x.shape))


def _spread(mask: Sequence[bool], items: Sequence[Any]) -> list[Any]:
    rest = iter(items)
    return [next(rest) if flag else None for flag in mask]


class _Bridge(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, step: _Step, *inputs: Any) -> tuple[Any, ...]:
        outputs = step.run(0, inputs)
        step.save(ctx, inputs, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        step = ctx.step
        inputs = step.saved(ctx)
        if (
            torch.is_grad_enabled()
            or not step.primitives.is_plain_mode()
            or getattr(forward_ad, "_current_level", 0) >= 0
        ):
            return None, *step.pull(None, inputs, cotangents)
        gradients = step.pullbacks[0](cotangents, inputs=inputs)
        if not step.primitives.keeps_graph():
            step.pullbacks.clear()  # as torch frees its own saved values, while the loss may live on
        return None, *gradients

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        return tuple(ctx.step.push(ctx, None, ctx.saved_tensors, tangents))


class _TransformableBridge(_Function):  # type: ignore[misc]
    """The form that torch.func needs. torch inspects its signature at every call, so it is slower.

    Its last output numbers the pull-back, and so follows its row through any vmap.
    """

    @staticmethod
    def forward(step: _Step, row: Any, *inputs: Any) -> tuple[Any, ...]:
        outputs = step.run(0 if row is None else int(row.flatten()[0]), inputs)
        return *outputs, torch.tensor(len(step.pullbacks) - 1, device="cpu")

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        inputs[0].save(ctx, (outputs[-1], *inputs[2:]), outputs[:-1])

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], step: _Step, row: Any, *inputs: Any) -> Any:
        size = info.batch_size
        if not size:
            raise Gradients.unsupported(
                "torch.vmap over an empty batch", "Skip the call when there are no rows."
            )
        rows, *columns = (
            x if x is None else x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip((row, *inputs), axes[1:], strict=True)
        )
        # A derivative is run as one batch only along the axes that its call was.
        if step.batched and (step.is_call or axes[1] is not None):
            *outputs, number = _TransformableBridge.apply(step, rows, *columns)
            if any(y.shape[:1] != (size,) for y in outputs):
                raise Gradients.error(
                    f'With vmap="batched", a result lacks the leading axis of {size} rows. Keep that axis.'
                )
            results = (*outputs, number.expand(size, *number.shape))
        else:
            calls = zip([None] * size if rows is None else rows, *columns, strict=True)
            results = tuple(
                map(
                    torch.stack,
                    zip(*(_TransformableBridge.apply(step, *call) for call in calls), strict=True),
                )
            )
        return results, (0,) * len(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        number, *inputs = ctx.step.saved(ctx)
        return None, None, *ctx.step.pull(number, inputs, cotangents[:-1])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        number, *inputs = ctx.saved_tensors
        return *ctx.step.push(ctx, number, inputs, tangents[2:]), None


def _shield_backward_passes() -> None:
    """A compiled training step may call loss.backward(), which would take the compiler into these."""
    for bridge in (_Bridge, _TransformableBridge):
        if not hasattr(bridge.backward, "__wrapped__"):
            bridge.backward = staticmethod(torch.compiler.disable(bridge.backward))  # type: ignore[method-assign]


def _edge_to(y: Tensor) -> Any:
    """In torch 2.8, an edge does not keep the node of a custom function alive. Another node does."""
    is_custom = isinstance(y.grad_fn, torch.autograd.function.BackwardCFunction)
    return get_gradient_edge(y.view_as(y) if is_custom and y.layout == torch.strided else y)


def _watch_custom_functions(roots: list[Tensor], stack: ExitStack) -> None:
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

    for node in nodes_under(root.grad_fn for root in roots):
        if is_reentrant(node):
            raise NotImplementedError("its checkpoint needs use_reentrant=False")
        if LAST_RIGHT_NODE.search(node.name()):
            raise NotImplementedError("it has to call its norm through torch.nn or torch.nn.functional")
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            stack.enter_context(node.register_hook(partial(check, node.name())))


def _may_have_tangent(x: Tensor) -> bool:
    """A transform's wrapper hides those of the outer levels."""
    is_wrapped = torch.func.debug_unwrap(x, recurse=False) is not x
    return (x.is_floating_point() or x.is_complex()) and (is_wrapped or unpack_dual(x).tangent is not None)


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


def _requires_grad_at_any_level(x: Tensor) -> bool:
    """A transform's wrapper does not show whether the tensor inside it requires a gradient."""
    while not x.requires_grad:
        x, wrapper = torch.func.debug_unwrap(x, recurse=False), x
        if x is wrapper:
            return False
    return True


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
