"""Gives a sparse tensor back in its own layout. `to` makes only COO and two-dimensional CSR."""

import functools
from typing import Any

import numpy as np

from interop._contract import Sparse
from interop._core import Request, to
from interop._sparse.read import read_entries
from interop._storage.limits import Budget
from interop._storage.records import SparseRecord

_TORCH_COMPRESSED = {(False, False): "csr", (True, False): "csc", (False, True): "bsr", (True, True): "bsc"}


def restore_sparse(record: SparseRecord, request: Request, budget: Budget) -> Any:
    """`budget` bounds the arrays whose size follows from a shape and not from what is stored."""
    sparse, target = record.fetch(), request.target
    can, at_home = target.backend.capabilities.sparse, target.name == record.backend
    if at_home and target.name == "torch" and can and record.dtype in can.dtypes and not _is_plain(record):
        result = _in_torch_layout(record, sparse, request.device)
        if result is not None:
            return result
    if at_home and target.name == "paddle" and record.layout == "csr" and len(record.shape) == 3:
        return _in_paddle_batches(record, request, budget)
    layout = None
    is_matrix = len(record.shape) == 2
    if record.layout == "csr" and record.pointers is None and is_matrix and can and can.csr_index_dtypes:
        budget.spend(8 * record.shape[0], record.nbytes)  # the row pointers
        layout = "csr"
    result = to(sparse, target.name, device=request.device, layout=layout)
    return _in_scipy_layout(record, result, budget) if at_home and target.name == "numpy" else result


def _is_plain(record: SparseRecord) -> bool:
    flat_pointers = record.pointers is None or len(record.pointers.shape) == 1
    return len(record.values.shape) == 1 and flat_pointers and not record.by_column


@functools.cache
def _make_first_torch_csr() -> None:
    """torch warns at its first compressed tensor that they are in beta. The adapter keeps that one quiet."""
    to(np.zeros((1, 1)), "torch", layout="csr")


def _in_torch_layout(record: SparseRecord, sparse: Sparse, device: str | None) -> Any:
    """Columns, blocks, batches and dense dimensions. None if torch finds the indices out of order."""
    import torch

    read_entries(sparse)  # so that invalid indices get the usual error
    values, indices = (to(part, "torch", device=device) for part in (sparse.values, sparse.indices))
    options = {"size": record.shape, "check_invariants": True}
    _make_first_torch_csr()
    try:
        if sparse.pointers is None:
            return torch.sparse_coo_tensor(indices.contiguous(), values, **options).coalesce()
        layout = getattr(torch, f"sparse_{_TORCH_COMPRESSED[record.by_column, bool(record.block)]}")
        pointers = to(sparse.pointers, "torch", device=device)
        return torch.sparse_compressed_tensor(pointers, indices, values, layout=layout, **options)
    except RuntimeError:
        return None


def _in_paddle_batches(record: SparseRecord, request: Request, budget: Budget) -> Any:
    """Batched CSR: the batches' entries end to end, with row pointers that start again at 0."""
    count, height, _ = record.shape
    budget.spend(8 * (count + 1) * (height + 1), record.nbytes)
    result = to(record.fetch(), "paddle", device=request.device, layout="coo")
    if not result.nnz():
        return result  # Paddle cannot make an empty one
    batches, rows, columns = to(result.indices(), "numpy")
    lengths = np.bincount(batches * (height + 1) + rows + 1, minlength=count * (height + 1))
    pointers = lengths.reshape(count, height + 1).cumsum(axis=1).reshape(-1)
    parts = to((columns, pointers), "paddle", device=request.device, copy=True)
    return request.target.backend.import_sparse(Sparse(record.shape, result.values(), *parts))


def _in_scipy_layout(record: SparseRecord, result: Any, budget: Budget) -> Any:
    layout, shape = record.layout, record.shape
    if layout == result.format:
        return result
    if (layout == "dok" and len(shape) <= 2) or (layout == "csr" and len(shape) == 1):
        return result.asformat(layout)
    if len(shape) != 2 or layout not in ("csc", "bsr", "lil", "dia"):
        return result
    if layout == "dia":  # by hand, as todia warns about many diagonals
        import scipy.sparse

        coo = result.tocoo()
        offsets, diagonals = np.unique(coo.col.astype(np.int64) - coo.row, return_inverse=True)
        width = int(coo.col.max(initial=0)) + 1
        budget.spend(len(offsets) * width * coo.dtype.itemsize, record.nbytes)
        data = np.zeros((len(offsets), width), coo.dtype)
        data[diagonals, coo.col] = coo.data
        return scipy.sparse.dia_array((data, offsets), shape)
    # A pointer for each row or column, and in LIL two lists.
    budget.spend({"csc": 8 * shape[1], "bsr": 8 * sum(shape), "lil": 128 * shape[0]}[layout], record.nbytes)
    return result.tobsr(record.block or (1, 1)) if layout == "bsr" else result.asformat(layout)
