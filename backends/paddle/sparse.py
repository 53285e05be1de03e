"""Paddle's sparse tensors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import paddle

import interop
from interop.backend import Backend, Buffer, Sparse, Spec, Tensor

from .modes import eagerly, tracked_like

INT32_MAX = 2**31 - 1


class SparseAdapter(Backend):
    @cached_property
    def _sparse_makers(self) -> Any:
        return self.fast_path("sparse constructors", _prove_sparse_makers)

    def import_sparse(self, sparse: Sparse) -> Tensor:
        values, shape = sparse.values, list(sparse.shape)
        if sparse.pointers is not None:
            parts = sparse.pointers, sparse.indices, values, shape
            if self._sparse_makers:
                return self._sparse_makers.sparse_csr_tensor(*parts, True)
            return paddle.sparse.sparse_csr_tensor(*parts, place=values.place)
        # Each constructor lacks something: this one, extents past int32; the public one, bool, int8 and
        # empty tensors; the generated op, bool and int8.
        narrow = values.dtype in (paddle.bool, paddle.int8)
        if max(shape) <= INT32_MAX and (self._sparse_makers or narrow):
            return paddle.base.core.eager.sparse_coo_tensor(sparse.indices, values, shape, True)
        if values.shape[0]:
            return paddle.sparse.sparse_coo_tensor(sparse.indices, values, shape, place=values.place)
        return paddle._C_ops.sparse_sparse_coo_tensor(values, sparse.indices, shape)

    def is_finished(self, x: Tensor) -> bool:
        with eagerly():
            if x.is_sparse_coo():
                return bool(x.indices().dtype == paddle.int64)
            return bool(x.is_sparse_csr() and x.nnz() and x.cols().dtype == paddle.int64)

    def restore_layout(
        self, x: Tensor, layout: str, block: tuple[int, int] | None, spend: Callable[[int], None]
    ) -> Tensor:
        if layout != "csr" or x.ndim != 3 or not x.nnz():  # Paddle cannot read an empty one
            return x
        spend(8 * (x.shape[0] + 1) * (x.shape[1] + 1))
        return interop.to(x, x, layout="csr")


def _prove_sparse_makers() -> Any:
    """The public constructors scan the indices again."""
    eager = paddle.base.core.eager
    indices, values = (paddle.to_tensor(part, place="cpu") for part in ([[1]], [3.0]))
    made = eager.sparse_coo_tensor(indices, values, [2], True)
    return (
        eager if made.is_sparse_coo() and made.shape == [2] and hasattr(eager, "sparse_csr_tensor") else None
    )


def export_sparse(x: Tensor, found: Spec) -> Sparse:
    shape = found.shape
    if x.is_selected_rows():
        rows = x.get_selected_rows()
        values = Buffer.from_capsule(rows.get_tensor()._to_dlpack())
        return Sparse(shape, values, (np.array(x.rows(), np.int64),))
    values = x.values()
    if not values.shape[0]:  # an empty tensor's row pointers are uninitialised
        nothing = Buffer.from_address(0, found.dtype, (0,), owner=None, device=found.device)
        return Sparse(shape, nothing, np.empty((len(shape), 0), np.int64))
    values = tracked_like(x, values)
    if x.is_sparse_coo():
        return Sparse(shape, values, x.indices())
    pointers = x.crows()
    if len(shape) == 3 and pointers.shape == [shape[0] * (shape[1] + 1)]:
        pointers = pointers.reshape([shape[0], -1])
    return Sparse(shape, values, x.cols(), pointers)
