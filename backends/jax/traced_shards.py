"""Gives a callback's results the sharding of its inputs while JAX traces."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from interop.backend import Tensor


def _varying_axes(x: Tensor) -> frozenset[Any]:
    kind = jax.typeof(x)
    return frozenset(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def varying_alike(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Under shard_map, a replicated weight has to vary as the data does. JAX then sums its gradient."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return inputs
    axes = frozenset[Any]().union(*map(_varying_axes, inputs))
    return [
        jax.lax.pcast(x, tuple(lacks), to="varying") if (lacks := axes - _varying_axes(x)) else x
        for x in inputs
    ]


def type_beside(types: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """A result's type. It is split like an input of its shape, and otherwise replicated."""
    on_mesh = [kind for kind in types if not kind.sharding.mesh.empty]
    if not on_mesh:
        return jax.core.ShapedArray(shape, dtype)
    model = next((kind for kind in on_mesh if kind.shape == shape), on_mesh[0])
    sharding = (
        model.sharding if model.shape == shape else model.sharding.update(spec=jax.P(*[None] * len(shape)))
    )
    return model.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)


def with_type_of(gradient: Tensor, kind: Any) -> Tensor:
    """On a mesh with explicit axes, a gradient has to be split exactly as its input is."""
    if not kind.sharding.mesh.explicit_axes or jax.typeof(gradient).sharding == kind.sharding:
        return gradient
    return jax.sharding.reshard(gradient, kind.sharding)


def placed_beside(inputs: Sequence[Tensor], result: Tensor) -> Tensor:
    """Where the compiler chooses the shardings, it would leave a callback's result replicated."""
    model = next((x for x in inputs if x.shape == result.shape and x.ndim), None)
    mesh = None if model is None else jax.typeof(model).sharding.mesh
    if model is None or not (mesh and mesh.are_all_axes_auto):
        return result
    unconstrained = jax.NamedSharding(mesh, jax.P(*[jax.P.UNCONSTRAINED] * result.ndim))
    result = jax.lax.with_sharding_constraint(result, unconstrained)
    # A sharding spreads through an elementwise operation, so long as the compiler cannot fold that away.
    return jnp.where(jax.lax.optimization_barrier(jnp.bool_(True)), result, (model != 0).astype(result.dtype))
