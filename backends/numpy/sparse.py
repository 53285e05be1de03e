"""SciPy's sparse arrays."""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from importlib.util import find_spec
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from interop.backend import (
    ALL_DTYPES,
    Backend,
    InteropValueError,
    Sparse,
    Tensor,
    dtype_error,
    missing_package,
)

dtype_name = lru_cache(64)(attrgetter("name"))  # NumPy works it out anew each time


class SparseAdapter(Backend):
    @cached_property
    def _new_blank(self) -> Callable[[str, tuple[int, ...]], Any] | None:
        return self.fast_path("blank sparse arrays", _prove_blanks) if find_spec("scipy") else None

    def import_sparse(self, sparse: Sparse) -> Tensor:
        # Filled in afterwards, since the constructors scan the indices again and may copy them.
        if sparse.pointers is None:
            result = self._blank("coo_array", sparse)
            result.coords = sparse.indices
        else:
            kind = "bsr_array" if sparse.block else "csc_array" if sparse.transposed else "csr_array"
            result = self._blank(kind, sparse)
            result.indptr, result.indices = sparse.pointers, sparse.indices
        result.data = sparse.values if sparse.values.flags.aligned else sparse.values.copy()
        result.has_canonical_format = True
        return result

    def _blank(self, kind: str, sparse: Sparse) -> Any:
        if self._new_blank and len(sparse.shape) == 2 and not sparse.block:
            return self._new_blank(kind, sparse.shape)
        options = {"blocksize": sparse.block} if sparse.block else {}
        return getattr(scipy_sparse(), kind)(sparse.shape, dtype=sparse.values.dtype, **options)

    def is_finished(self, x: Tensor) -> bool:
        if isinstance(x, scipy_sparse().csr_array):
            return x.ndim == 2 and len(x.data) == x.indptr[-1] and bool(x.has_canonical_format)
        return isinstance(x, scipy_sparse().coo_array) and bool(x.has_canonical_format)

    def restore_layout(
        self, x: Tensor, layout: str, block: tuple[int, int] | None, spend: Callable[[int], None]
    ) -> Tensor:
        if layout == x.format or (layout == "dok" and x.ndim <= 2) or (layout == "csr" and x.ndim == 1):
            return x.asformat(layout)
        if x.ndim != 2 or layout not in ("csc", "bsr", "lil", "dia"):
            return x
        if layout == "dia":  # by hand, as todia warns about many diagonals
            coo = x.tocoo()
            offsets, diagonals = np.unique(coo.col.astype(np.int64) - coo.row, return_inverse=True)
            width = int(coo.col.max(initial=0)) + 1
            spend(len(offsets) * width * coo.dtype.itemsize)
            data = np.zeros((len(offsets), width), coo.dtype)
            data[diagonals, coo.col] = coo.data
            return scipy_sparse().dia_array((data, offsets), x.shape)
        # A pointer for each row or column, and in LIL two lists.
        spend({"csc": 8 * x.shape[1], "bsr": 8 * sum(x.shape), "lil": 128 * x.shape[0]}[layout])
        return x.tobsr(block or (1, 1)) if layout == "bsr" else x.asformat(layout)


def _prove_blanks() -> Callable[[str, tuple[int, ...]], Any] | None:
    """Even for an empty array, a constructor takes longer than all the rest of a conversion."""
    models = {kind: getattr(scipy_sparse(), kind)((1, 1)) for kind in ("coo_array", "csr_array", "csc_array")}

    def new_blank(kind: str, shape: tuple[int, ...]) -> Any:
        blank = object.__new__(type(models[kind]))
        vars(blank).update(vars(models[kind]), _shape=shape)
        return blank

    known = {"_shape", "maxprint", "data", "coords", "indices", "indptr", "has_canonical_format"}
    right = all(
        vars(models[kind]).keys() <= known and new_blank(kind, (2, 3)).shape == (2, 3) for kind in models
    )
    return new_blank if right else None


@cache
def scipy_sparse() -> Any:
    try:
        import scipy.sparse
    except ImportError as error:
        raise missing_package("scipy", 'A sparse result for the target "numpy"') from error
    return scipy.sparse


def export_scipy(x: Tensor) -> Sparse:
    """Reads the arrays directly: SciPy's own conversions trust them, and can crash or sort in place."""
    shape, layout = x.shape, x.format
    if dtype_name(x.dtype) not in ALL_DTYPES:
        raise dtype_error(x.dtype.name)
    if layout == "coo":
        return Sparse(shape, x.data, tuple(x.coords))
    if layout == "dok":
        keys = np.array(list(x.keys()), np.int64).reshape(-1, len(shape))
        return Sparse(shape, np.array(list(x.values()), x.dtype), keys, transposed=True, assembled=True)
    if layout == "lil":
        return _export_lists(x)
    if layout == "dia":
        if x.data.ndim != 2 or x.offsets.shape != x.data.shape[:1]:
            raise InteropValueError("The DIA array is invalid: the lengths of its offsets and data differ.")
        diagonals, columns = np.nonzero(x.data[:, : shape[1]])
        rows = columns - x.offsets[diagonals]
        inside = (rows >= 0) & (rows < shape[0])
        values = x.data[diagonals[inside], columns[inside]]
        return Sparse(shape, values, (rows[inside], columns[inside]), assembled=True)
    if len(shape) == 1:
        if x.indptr.tolist() != [0, len(x.indices)]:
            raise InteropValueError(
                "The 1-d CSR array is invalid: its row pointers (indptr) miss its entries."
            )
        return Sparse(shape, x.data, (x.indices,))
    block = x.blocksize if layout == "bsr" else None
    return Sparse(shape, x.data, x.indices, x.indptr, transposed=layout == "csc", block=block, padded=True)


def _export_lists(x: Tensor) -> Sparse:
    lengths = list(map(len, x.rows))
    if lengths != list(map(len, x.data)):
        raise InteropValueError("The LIL array is invalid: the lengths of its rows and data differ.")
    pointers = np.cumsum([0, *lengths])
    columns = np.fromiter(chain.from_iterable(x.rows), np.int64, pointers[-1])
    values = np.fromiter(chain.from_iterable(x.data), x.dtype, pointers[-1])
    return Sparse(x.shape, values, columns, pointers, assembled=True)
