"""The leaves of a template that are not plain arrays: abstract ones, sharded ones and random keys."""

from collections.abc import Callable
from typing import Any

import jax

from interop.backend import InteropValueError, Spec, Tensor

from . import devices, shards


def is_key(x: Any) -> bool:
    return bool(jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended))


def _sharding_of(leaf: Any) -> Any:
    """None if it leaves the placement to JAX."""
    if isinstance(leaf, jax.Array):
        return leaf.sharding if leaf.committed else None
    sharding = leaf.sharding
    if not devices.is_abstract(sharding):
        return sharding
    # jax.eval_shape gives these. The mesh that is set has the devices.
    mesh = jax.sharding.get_mesh() if hasattr(jax.sharding, "get_mesh") else None
    if mesh is not None and not mesh.empty and mesh.abstract_mesh == sharding.mesh:
        return jax.sharding.NamedSharding(mesh, sharding.spec, memory_kind=sharding.memory_kind)
    if any(sharding.spec):
        raise InteropValueError(
            f"The template is sharded as {sharding.spec} over a mesh that has no devices.",
            "Load it under the same jax.set_mesh, or give its leaves a NamedSharding over a concrete Mesh.",
        )
    return None


def _is_ordinary(sharding: Any) -> bool:
    return sharding.num_devices == 1 and not devices.has_special_memory(sharding)


def read_template(leaf: Any) -> tuple[Spec, Callable[[Tensor], Any]] | None:
    if not isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) or isinstance(leaf, jax.core.Tracer):
        return None
    data, generators, sharding = leaf, [], _sharding_of(leaf)
    named = shards.read_sharding(sharding)
    if is_key(leaf):
        data = jax.eval_shape(jax.random.key_data, leaf)
        jax.eval_shape(lambda key: generators.append(jax.random.key_impl(key)), leaf)
    elif isinstance(leaf, jax.Array) and (named or _is_ordinary(leaf.sharding)):
        return None

    def finish(x: Tensor) -> Tensor:
        x = jax.random.wrap_key_data(x, impl=generators[0]) if generators else x
        return x if sharding is None or named else jax.device_put(x, sharding)

    return Spec("jax", data.dtype.name, data.shape, devices.default_name(), sharding=named), finish
