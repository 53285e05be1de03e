"""JAX's own calls, for tracers."""

import copy
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from interop.backend import InteropTypeError, OwnCalls, Sharding, Tensor

from . import devices, shards
from .sparse import is_sparse, sparse_kind

_Tracer = jax.core.Tracer


class Calls(OwnCalls):
    def in_graph(self, tensors: Sequence[Tensor]) -> bool:
        for x in tensors:
            if isinstance(x, _Tracer) or (is_sparse(x) and self.in_graph(jax.tree.leaves(x))):
                return True
        return False

    def can_cast(self, source: str, result: str) -> bool:
        return True

    def copy(self, x: Tensor, dtype: str, device: str | None) -> Tensor:
        if is_sparse(x):
            result = copy.copy(x)
            result.data = self.copy(x.data, dtype, None)
        else:
            if jnp.iscomplexobj(x) and not dtype.startswith("complex"):
                x = x != 0 if dtype == "bool" else x.real  # JAX would warn
            result = jnp.copy(x) if x.dtype.name == dtype else x.astype(dtype)
        return result if device is None else jax.device_put(result, devices.by_name()[device])

    def with_layout(self, x: Tensor, layout: str) -> Tensor:
        from jax.experimental import sparse

        if layout == "dense":
            return x.todense()
        made = {"coo": sparse.BCOO, "csr": sparse.BCSR, "csc": sparse.CSC}[layout]
        if isinstance(x, made):
            return x
        if not is_sparse(x):
            return made.fromdense(x, **({"n_batch": x.ndim - 2} if layout == "csr" else {}))
        if layout == "csc":
            raise self.refusal("change the layout of")
        return _as_bcoo(x) if layout == "coo" else made.from_bcoo(_as_bcoo(x))

    def with_sharding(self, x: Tensor, sharding: Sharding) -> Tensor:
        return jax.device_put(x, shards.native(sharding))

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        if not is_sparse(tensors[0]):
            return jnp.stack(list(tensors))
        from jax.experimental import sparse

        rows = [sparse.bcoo_reshape(x, new_sizes=(1, *x.shape)) for x in map(_as_bcoo, tensors)]
        return sparse.bcoo_concatenate(rows, dimension=0)

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        return jnp.concatenate(list(tensors))

    def split(self, x: Tensor, lengths: Sequence[int]) -> list[Any]:
        return list(jax.lax.split(x, lengths))

    def pad(self, x: Tensor, shape: Sequence[int] | None, fill: Any) -> Tensor:
        if shape is None:
            raise InteropTypeError(
                "The ragged tensor's offsets are traced, so the length to pad it to is unknown.",
                "Pad it outside the traced function.",
            )
        widths = [(0, wanted - extent, 0) for wanted, extent in zip(shape, x.shape, strict=True)]
        return jax.lax.pad(x, jnp.asarray(fill, x.dtype), widths)

    def rows(self, x: Tensor, index: int | slice) -> Tensor:
        return (_as_bcoo(x) if is_sparse(x) else x)[index]

    def unstack(self, x: Tensor) -> list[Any]:
        return super().unstack(x) if is_sparse(x) else list(jnp.unstack(x))


def _as_bcoo(x: Tensor) -> Tensor:
    from jax.experimental import sparse

    kind = sparse_kind(x)
    if kind == "COO":
        return sparse.BCOO((x.data, jnp.stack([x.row, x.col], 1)), shape=x.shape)
    if kind == "CSC":
        return _as_bcoo(x.T).T
    if kind == "CSR":
        x = sparse.BCSR((x.data, x.indices, x.indptr), shape=x.shape)
    return x if kind == "BCOO" else x.to_bcoo()
