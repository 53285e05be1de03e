"""The leaves of a template that are not plain arrays: abstract ones, sharded ones and random keys."""

from collections.abc import Callable
from typing import Any

import jax

from interop.backend import Spec, Tensor

from . import devices, shards


def is_key(x: Any) -> bool:
    return bool(jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended))


def _sharding_of(leaf: Any) -> Any:
    """None if it leaves the placement to JAX."""
    if isinstance(leaf, jax.Array):
        return leaf.sharding if leaf.committed else None
    return (
        None if isinstance(getattr(leaf.sharding, "mesh", None), jax.sharding.AbstractMesh) else leaf.sharding
    )


def read_template(leaf: Any) -> tuple[Spec, Callable[[Tensor], Any]] | None:
    if not isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) or isinstance(leaf, jax.core.Tracer):
        return None
    data, generators, sharding = leaf, [], _sharding_of(leaf)
    named = shards.read_sharding(sharding)
    if is_key(leaf):
        data = jax.eval_shape(jax.random.key_data, leaf)
        jax.eval_shape(lambda key: generators.append(jax.random.key_impl(key)), leaf)
    elif isinstance(leaf, jax.Array) and (named or leaf.sharding.num_devices == 1):
        return None

    def finish(x: Tensor) -> Tensor:
        x = jax.random.wrap_key_data(x, impl=generators[0]) if generators else x
        return x if sharding is None or named else jax.device_put(x, sharding)

    return Spec("jax", data.dtype.name, data.shape, devices.default_name(), sharding=named), finish
