"""PyTorch's sparse tensors."""

import functools
from typing import Any

import torch

from interop.backend import Backend, Sparse, Tensor, without_warnings

LAYOUTS = {
    torch.sparse_coo: "coo",
    torch.sparse_csr: "csr",
    torch.sparse_csc: "csc",
    torch.sparse_bsr: "bsr",
    torch.sparse_bsc: "bsc",
}
_COMPRESSED = (torch.sparse_csr, torch.sparse_csc), (torch.sparse_bsr, torch.sparse_bsc)


class SparseAdapter(Backend):
    def import_sparse(self, sparse: Sparse) -> Tensor:
        options = {"size": sparse.shape, "device": sparse.values.device, "check_invariants": False}
        silence_sparse_notices()
        if sparse.pointers is None:
            return torch.sparse_coo_tensor(sparse.indices, sparse.values, is_coalesced=True, **options)
        return _compressed(sparse, options)

    def import_as_stored(self, sparse: Sparse) -> Tensor:
        options = {"size": sparse.shape, "check_invariants": True}
        silence_sparse_notices()
        try:
            if sparse.pointers is None:
                return torch.sparse_coo_tensor(
                    sparse.indices.contiguous(), sparse.values, **options
                ).coalesce()
            return _compressed(sparse, options)
        except RuntimeError:
            return None  # the indices are out of order

    def is_finished(self, x: Tensor) -> bool:
        if x.layout is torch.sparse_coo:
            return bool(x.is_coalesced() and x._indices().is_contiguous())
        return bool(x.layout is torch.sparse_csr and x.col_indices().is_contiguous())


def _compressed(sparse: Sparse, options: dict[str, Any]) -> Tensor:
    layout = _COMPRESSED[bool(sparse.block)][sparse.transposed]
    return torch.sparse_compressed_tensor(
        sparse.pointers, sparse.indices, sparse.values, layout=layout, **options
    )


def export_sparse(x: Tensor) -> Sparse:
    shape, layout, is_tracked = tuple(x.shape), x.layout, x.requires_grad
    x = x.detach() if is_tracked else x
    values = x._values() if layout is torch.sparse_coo else x.values()
    values = values.detach().requires_grad_() if is_tracked else values
    if layout is torch.sparse_coo:
        return Sparse(shape, values, x._indices())
    by_column = layout in (torch.sparse_csc, torch.sparse_bsc)
    pointers, indices = (
        (x.ccol_indices(), x.row_indices()) if by_column else (x.crow_indices(), x.col_indices())
    )
    block = None
    if layout in (torch.sparse_bsr, torch.sparse_bsc):
        block = values.shape[pointers.ndim], values.shape[pointers.ndim + 1]
    return Sparse(shape, values, indices, pointers, transposed=by_column, block=block)


@functools.cache
def silence_sparse_notices() -> None:
    """torch says once a process that CSR is in beta and unchecked. The caller did not make these calls."""
    with without_warnings():
        torch.zeros(1, 1, device="cpu").to_sparse_csr()
        torch.sparse_coo_tensor(size=(1,), device="cpu", check_invariants=False)  # for torch 2.11
