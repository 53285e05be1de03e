"""A call of another framework as a torch function. Its derivatives are calls of the same kind."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.forward_ad import unpack_dual

from interop.backend import Gradients, Spec, Tensor

Subset = Gradients.Subset
_Function: Any = torch.autograd.Function


class Site:
    """The state of one call, from its forward pass to its backward pass."""

    __slots__ = ("batched", "is_call", "op_for", "primitives", "pullbacks", "wanted")

    def __init__(
        self, primitives: Any, op_for: Callable[[int], Gradients.Operation], batched: bool, is_call: bool
    ) -> None:
        """`op_for` gives a derivative's operation for a row of the site that it differentiates."""
        self.primitives, self.op_for, self.batched, self.is_call = primitives, op_for, batched, is_call
        self.pullbacks: list[Gradients.ForeignPullback] = []  # under vmap, one for each row

    def apply(self, row: Tensor, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """`row` is the number that the differentiated site gave, if this is a derivative under torch.func."""
        enabled, is_plain = torch.is_grad_enabled(), row is None and self.primitives.is_plain_mode()
        if enabled:  # torch does not count the changes to an inference tensor
            inputs = [x.clone() if x.is_inference() else x for x in inputs]
        self.wanted = Subset([enabled and x.requires_grad for x in inputs])
        if enabled and not is_plain:
            self.wanted = Subset(map(_requires_grad_at_any_level, inputs))
        if _is_forward_mode():
            self.wanted |= Subset(map(_may_have_tangent, inputs))
        if is_plain:
            return _Bridge.apply(self, *inputs)  # type: ignore[no-any-return]
        return _TransformableBridge.apply(self, row, *inputs)[:-1]  # type: ignore[no-any-return]

    def run(self, row: int, inputs: Sequence[Tensor]) -> list[Any]:
        outputs, pullback = self.op_for(row).forward(inputs, self.wanted)
        if pullback:
            self.pullbacks.append(pullback)
        return outputs

    def save(self, ctx: Any, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        ctx.site = self
        if self.pullbacks:
            ctx.set_materialize_grads(False)
            # The other framework may read the inputs' memory again, so torch is to watch for changes.
            ctx.save_for_backward(*tensors)
            if _is_forward_mode():
                ctx.save_for_forward(*tensors)
                ctx.outputs = [_spec(y) if y.is_floating_point() or y.is_complex() else None for y in outputs]

    def _derivative(self, choose: Callable[[Gradients.Derivatives], Gradients.Operation]) -> "Site":
        pullbacks = list(self.pullbacks)
        return Site(self.primitives, lambda row: choose(pullbacks[row].derivatives), self.batched, False)

    def pull(self, row: Tensor, inputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Any]:
        specs, used = self.wanted.map(_spec, inputs), Subset.present(cotangents)
        site = self._derivative(lambda derivatives: derivatives.reverse(specs, used))
        seeds = [c.to_dense() if c.is_sparse else c for c in used.pick(cotangents)]
        return self.wanted.merge(site.apply(row, [*inputs, *seeds]))

    def push(self, ctx: Any, row: Tensor, inputs: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Any]:
        given, specs = Subset.present(tangents), ctx.outputs
        site = self._derivative(lambda derivatives: derivatives.forward(given, specs))
        # torch turns forward mode off here, which would hide this call from an outer jvp and give it zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [unpack_dual(x).primal if flag else x for x, flag in zip(inputs, given, strict=True)]
            found = site.apply(row, [*primals, *given.pick(tangents)])
        return Subset.present(specs).merge(found)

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


def _is_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


class _Bridge(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, site: Site, *inputs: Any) -> tuple[Any, ...]:
        outputs = site.run(0, inputs)
        site.save(ctx, inputs, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        site = ctx.site
        inputs = site.saved(ctx)
        if torch.is_grad_enabled() or not site.primitives.is_plain_mode() or _is_forward_mode():
            return None, *site.pull(None, inputs, cotangents)
        gradients = site.pullbacks[0](cotangents, inputs=inputs)
        if not site.primitives.keeps_graph():
            site.pullbacks.clear()  # as torch frees its own saved values, while the loss may live on
        return None, *gradients

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        return tuple(ctx.site.push(ctx, None, ctx.saved_tensors, tangents))


class _TransformableBridge(_Function):  # type: ignore[misc]
    """The form that torch.func needs. torch inspects its signature at every call, so it is slower.

    Its last output numbers the pull-back, and so follows its row through any vmap.
    """

    @staticmethod
    def forward(site: Site, row: Any, *inputs: Any) -> tuple[Any, ...]:
        outputs = site.run(0 if row is None else int(row.flatten()[0]), inputs)
        return *outputs, torch.tensor(len(site.pullbacks) - 1, device="cpu")

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        inputs[0].save(ctx, (outputs[-1], *inputs[2:]), outputs[:-1])

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], site: Site, row: Any, *inputs: Any) -> Any:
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
        if site.batched and (site.is_call or axes[1] is not None):
            *outputs, number = _TransformableBridge.apply(site, rows, *columns)
            if any(y.shape[:1] != (size,) for y in outputs):
                raise Gradients.error(
                    f'With vmap="batched", a result lacks the leading axis of {size} rows. Keep that axis.'
                )
            results = (*outputs, number.expand(size, *number.shape))
        else:
            calls = zip([None] * size if rows is None else rows, *columns, strict=True)
            by_row = [_TransformableBridge.apply(site, *call) for call in calls]
            results = tuple(map(torch.stack, zip(*by_row, strict=True)))
        return results, (0,) * len(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        number, *inputs = ctx.site.saved(ctx)
        return None, None, *ctx.site.pull(number, inputs, cotangents[:-1])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        number, *inputs = ctx.saved_tensors
        return *ctx.site.push(ctx, number, inputs, tangents[2:]), None


def shield_backward_passes() -> None:
    """A compiled training step may call loss.backward(), which would take the compiler into these."""
    for bridge in (_Bridge, _TransformableBridge):
        if not hasattr(bridge.backward, "__wrapped__"):
            bridge.backward = staticmethod(torch.compiler.disable(bridge.backward))  # type: ignore[method-assign]


def _may_have_tangent(x: Tensor) -> bool:
    """A transform's wrapper hides those of the outer levels."""
    is_wrapped = torch.func.debug_unwrap(x, recurse=False) is not x
    return (x.is_floating_point() or x.is_complex()) and (is_wrapped or unpack_dual(x).tangent is not None)


def _requires_grad_at_any_level(x: Tensor) -> bool:
    """A transform's wrapper does not show whether the tensor inside it requires a gradient."""
    while not x.requires_grad:
        x, wrapper = torch.func.debug_unwrap(x, recurse=False), x
        if x is wrapper:
            return False
    return True
