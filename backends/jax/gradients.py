"""Gradients for JAX, which differentiates complex values by the conjugate convention."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.interpreters import ad

from interop.backend import Gradients, Tensor

from . import modules
from .bridge import Subset, Tracer, any_traced, call, conjugate, is_inexact, try_emitter
from .sparse import export_sparse

_CHEAP_TO_COPY = 1 << 14  # elements


class Primitives(Gradients):
    dense_types = (Tracer,)
    omits_derivatives = False
    open_module = staticmethod(modules.open_module)

    def __init__(self) -> None:
        try_emitter(self.fast_path)  # so that it is listed before it is needed

    @cached_property
    def _zero(self) -> Any:
        return self.fast_path("symbolic cotangents", _prove_zero)

    def vjp(
        self, fn: Gradients.Native, inputs: Sequence[Tensor], *, nested: bool = False
    ) -> tuple[list[Tensor], Gradients.Pullback | None]:
        if not inputs:
            return fn(inputs), None
        dependent = Subset()

        def differentiable(*primals: Any) -> tuple[list[Any], list[Any]]:
            nonlocal dependent
            outputs = fn(primals)
            dependent = Subset([isinstance(y, Tracer) and is_inexact(y.dtype) for y in outputs])
            return dependent.pick(outputs), dependent.drop(outputs)

        linearize = jax.vjp if self._zero else _transposing_vjp
        outputs, pull, others = linearize(differentiable, *inputs, has_aux=True)
        pullback = _Pullback(pull, dependent, outputs, self._zero or (lambda *form: None))
        pullback.find_fresh(outputs, [*inputs, *others])
        return dependent.merge(outputs, others), pullback

    def custom_op(self, op: Gradients.Operation, inputs: Sequence[Tensor]) -> Sequence[Any]:
        outputs = call(op, inputs)
        # Under jax.grad an integer then has its value, as it would from JAX's own ops.
        return [
            jax.lax.stop_gradient(y) if isinstance(y, Tracer) and not is_inexact(y.dtype) else y
            for y in outputs
        ]

    def traced_sparse(self, x: Tensor, refusal: Exception) -> tuple[list[Tensor], Callable[..., Any]] | None:
        arrays, structure = jax.tree.flatten(x)
        if not any_traced(arrays):
            return None
        constant = jax.custom_jvp(lambda values: values)

        def refuse(*arguments: Any) -> None:
            raise refusal

        constant.defjvp(refuse)
        guarded = [constant(array) if is_inexact(array.dtype) else array for array in arrays]
        return guarded, lambda *values: export_sparse(structure.unflatten(values))

    def tracks(self, x: Tensor) -> bool:
        return any_traced(jax.tree.leaves(x))

    def owns(self, x: Tensor, pullback: Gradients.Pullback | None) -> bool:
        return isinstance(pullback, _Pullback) and bool(pullback.fresh) and _address(x) in pullback.fresh


class _Pullback:
    def __init__(self, pull: Any, dependent: Subset, outputs: list[Tensor], zero: Any) -> None:
        self.pull, self.dependent, self.zero = pull, dependent, zero
        self.forms = [(y.shape, y.dtype) for y in outputs]
        self.fresh: set[int] = set()

    def __call__(self, cotangents: Sequence[Tensor], final: bool = True) -> list[Any]:
        seeds = [
            self.zero(*form) if cotangent is None else conjugate(cotangent)
            for cotangent, form in zip(self.dependent.pick(cotangents), self.forms, strict=True)
        ]
        try:
            pulled = self.pull(seeds)
        except ValueError:  # a scan cannot take a symbolic zero for the results that it stacks
            seeds = [
                seed if isinstance(seed, jax.Array) or seed is None else np.zeros(*form)
                for seed, form in zip(seeds, self.forms, strict=True)
            ]
            pulled = self.pull(seeds)
        gradients = [conjugate(gradient) for gradient in pulled]
        self.find_fresh(gradients, seeds)
        return gradients

    def find_fresh(self, computed: list[Any], others: list[Any]) -> None:
        """Notes the large arrays whose memory is not also an input's, a residual's or each other's."""
        self.fresh = {address for x in computed if (address := _address(x))}
        if self.fresh:
            users = Counter(map(_address, [*computed, *others, *jax.tree.leaves(self.pull)]))
            self.fresh = {address for address in self.fresh if users[address] == 1}


def _transposing_vjp(fn: Any, *primals: Tensor, has_aux: bool) -> Any:
    """jax.vjp, where None stands for the cotangent of an unused output."""
    outputs, push, others = jax.linearize(fn, *primals, has_aux=has_aux)
    forms = [jax.typeof(x) for x in primals]

    def pull(push: Any, seeds: list[Any]) -> Any:
        used = Subset.present(seeds)
        return jax.linear_transpose(lambda *ts: used.pick(push(*ts)), *forms)(used.pick(seeds))

    return outputs, jax.tree_util.Partial(pull, push), others


def _address(x: Tensor) -> int | None:
    """Of a large array on one device. A small one is quicker to copy than to look into."""
    if math.prod(getattr(x, "shape", ())) <= _CHEAP_TO_COPY or not _is_concrete(x):
        return None
    return int(x.unsafe_buffer_pointer()) if len(x.sharding.device_set) == 1 else None


def _is_concrete(x: Tensor) -> bool:
    return isinstance(x, jax.Array) and not isinstance(x, Tracer)


def _prove_zero() -> Callable[..., Any] | None:
    """With real zeros, an unused output that has an infinite derivative would turn the gradient to NaN."""

    def zero(shape: tuple[int, ...], dtype: Any) -> Any:
        return ad.Zero(jax.core.ShapedArray(shape, dtype))

    _, pull = jax.vjp(lambda x: [x, x], np.float32(1))
    return zero if pull([zero((), np.float32), np.float32(2)]) == (2,) else None
