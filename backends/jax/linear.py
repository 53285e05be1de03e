"""A linear function with a transpose of its own, which JAX can also batch and differentiate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from interop.backend import Gradients, Tensor

from .traced_shards import type_beside, with_type_of


@dataclass(frozen=True, eq=False, repr=False)
class Linear:
    """Both functions take `count` residuals first. An unused output's cotangent is None."""

    count: int
    apply: Callable[[list[Tensor], list[Tensor]], list[Tensor]]
    transpose: Callable[[list[Tensor], list[Any]], list[Tensor]]
    types: list[Any]  # of its outputs

    def __repr__(self) -> str:
        return "interop.wrap"

    def __call__(self, residuals: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Tensor]:
        return list(_linear.bind(*residuals, *tangents, linear=self))


def _apply(*operands: Any, linear: Linear) -> list[Tensor]:
    results = linear.apply(list(operands[: linear.count]), list(operands[linear.count :]))
    return list(map(with_type_of, results, linear.types))


def _transpose(cotangents: Sequence[Any], *operands: Any, linear: Linear) -> list[Any]:
    seeds = [None if type(c) is ad.Zero else c for c in cotangents]
    if all(seed is None for seed in seeds):
        return [None] * len(operands)
    gradients = linear.transpose(list(operands[: linear.count]), seeds)
    return [None] * linear.count + [
        with_type_of(gradient, x.aval) if ad.is_undefined_primal(x) else None
        for gradient, x in zip(gradients, operands[linear.count :], strict=True)
    ]


def _differentiate(primals: Sequence[Tensor], tangents: Sequence[Any], *, linear: Linear) -> Any:
    moving = Gradients.Subset([type(tangent) is not ad.Zero for tangent in tangents])

    def moved(*values: Tensor) -> list[Tensor]:
        return _apply(*moving.merge(values, moving.drop(primals)), linear=linear)

    return jax.jvp(moved, moving.pick(primals), moving.pick(tangents))


def mapped_size(operands: Sequence[Tensor], axes: Sequence[int | None]) -> Any:
    return next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)


def _batch(operands: Sequence[Tensor], axes: Sequence[int | None], *, linear: Linear) -> Any:
    size, count = mapped_size(operands, axes), linear.count
    tangents = [
        jnp.broadcast_to(x, (size, *jnp.shape(x))) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands[count:], axes[count:], strict=True)
    ]
    apply, transpose = (jax.vmap(fn, (list(axes[:count]), 0)) for fn in (linear.apply, linear.transpose))
    beside = [jax.typeof(x) for x in (*operands[:count], *tangents)]
    types = [type_beside(beside, (size, *kind.shape), kind.dtype) for kind in linear.types]
    return Linear(count, apply, transpose, types)(operands[:count], tangents), [0] * len(types)


_linear = Primitive("interop_wrap_linear")
_linear.multiple_results = True
_linear.def_impl(_apply)
_linear.def_abstract_eval(lambda *operands, linear: linear.types)
ad.primitive_transposes[_linear] = _transpose
ad.primitive_jvps[_linear] = _differentiate
batching.primitive_batchers[_linear] = _batch
mlir.register_lowering(_linear, mlir.lower_fun(_apply, multiple_results=True), cacheable=False)
