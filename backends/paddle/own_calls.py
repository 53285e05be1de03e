"""Paddle's own differentiable calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from interop.backend import OwnCalls, Sharding, Tensor, host_array

from . import shards, shortcut
from .devices import place_of

_WITH_EVERY_CAST = ("float16", "bfloat16", "float32", "float64", "int32", "int64")


class Calls(OwnCalls):
    def __init__(self, name: str) -> None:
        super().__init__(name, shortcut.requires_grad)

    def in_graph(self, tensors: Sequence[Tensor]) -> bool:
        if paddle.in_dynamic_mode():
            # An embedding's sparse gradient has the flag, and no call that is differentiable.
            return not all(x.stop_gradient or x.is_selected_rows() for x in tensors)
        return any(not isinstance(x, paddle.Tensor) for x in tensors) or (
            paddle.base.dygraph.base.in_to_static_mode() and super().in_graph(tensors)
        )

    def can_cast(self, source: str, result: str) -> bool:
        return paddle.in_dynamic_mode() and source in _WITH_EVERY_CAST

    def copy(self, x: Tensor, dtype: str, device: str | None) -> Tensor:
        if _is_sparse(x):  # cloning would read it as a dense one
            coo = _summed(x)
            values = self.copy(coo.values(), dtype, device)
            result = _coo(host_array(coo.indices()), values, x.shape)
            return result if x.is_sparse_coo() else result.to_sparse_csr()
        if x.is_complex() and not dtype.startswith(("complex", "bool")):
            x = paddle.real(x)
        wanted = getattr(paddle, dtype)
        result = x.clone() if x.dtype == wanted else x.astype(wanted)
        return result if device is None else result.to(place_of(device))

    def with_layout(self, x: Tensor, layout: str) -> Tensor:
        if _is_sparse(x) and x.is_sparse_csr() and layout != "coo":
            return x if layout == "csr" else _summed(x).to_dense()
        coo = _summed(x) if _is_sparse(x) else x.to_sparse_coo(x.ndim)
        return coo if layout == "coo" else coo.to_dense() if layout == "dense" else coo.to_sparse_csr()

    def with_sharding(self, x: Tensor, sharding: Sharding) -> Tensor:
        return shards.distribute(x, sharding)

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        if not _is_sparse(tensors[0]):
            return paddle.stack(list(tensors))
        items = list(map(_summed, tensors))
        indices = [
            np.pad(host_array(x.indices()), [(1, 0), (0, 0)], constant_values=at)
            for at, x in enumerate(items)
        ]
        values = paddle.concat([x.values() for x in items])
        return _coo(np.concatenate(indices, 1), values, [len(items), *items[0].shape])

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        return paddle.concat(list(tensors))

    def split(self, x: Tensor, lengths: Sequence[int]) -> list[Any]:
        # Paddle's own split gives an empty part the whole length.
        parts = iter(paddle.split(x, [length for length in lengths if length]) if any(lengths) else ())
        return [next(parts) if length else x[:0] for length in lengths]

    def pad(self, x: Tensor, shape: Sequence[int] | None, fill: Any) -> Tensor:
        if shape is None:
            return super().pad(x, shape, fill)
        for axis, wanted in enumerate(shape):  # its own pad takes the fill as a float
            if wanted > x.shape[axis]:
                block = [*x.shape[:axis], wanted - x.shape[axis], *x.shape[axis + 1 :]]
                x = paddle.concat([x, paddle.full_like(x.new_empty(block), fill)], axis)
        return x

    def rows(self, x: Tensor, index: int | slice) -> Tensor:
        if not _is_sparse(x):
            return x[index]
        whole = _summed(x)
        start, stop = (index, index + 1) if isinstance(index, int) else (index.start, index.stop)
        indices = np.array(host_array(whole.indices()))
        span = slice(*indices[0].searchsorted([start, stop]).tolist())
        indices[0] -= start
        values = whole.values()[span].clone()
        if isinstance(index, int):
            return _coo(indices[1:, span], values, x.shape[1:])
        return _coo(indices[:, span], values, [stop - start, *x.shape[1:]])

    def unstack(self, x: Tensor) -> list[Any]:
        return super().unstack(_summed(x)) if _is_sparse(x) else list(paddle.unstack(x))


def _is_sparse(x: Tensor) -> bool:
    return isinstance(x, paddle.Tensor) and x.is_sparse()


def _coo(indices: Any, values: Tensor, shape: Sequence[int]) -> Tensor:
    """By the generated op, since the public constructor refuses an empty tensor."""
    indices = paddle.to_tensor(indices, "int64", values.place)
    return paddle._C_ops.sparse_sparse_coo_tensor(values, indices, list(shape))


def _summed(x: Tensor) -> Tensor:
    """Paddle's `coalesce` has no gradient, and without it the last of two duplicates wins."""
    x = x if x.is_sparse_coo() else x.to_sparse_coo(x.ndim)
    indices = host_array(x.indices())
    cells, places = np.unique(indices, axis=1, return_inverse=True)
    if np.array_equal(cells, indices):
        return x
    values = x.values()
    blank = paddle.zeros([cells.shape[1], *values.shape[1:]], values.dtype).to(values.place)
    places = paddle.to_tensor(places.reshape(-1, 1), place=values.place)
    return _coo(cells, paddle.scatter_nd_add(blank, places, values), x.shape)
