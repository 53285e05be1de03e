from itertools import combinations
from typing import Any

import numpy as np
import sparse

from interop.testing.kit import Forms, Kit
from interop.testing.operations import Operations, for_float32, pickled
from interop.testing.samples import Array, Shape, aligned, csr_indices, csr_parts


class NativeKit(Kit):
    def sparse_forms(self, indices: Array, values: Array, shape: Shape) -> Forms:
        yield "coo", sparse.COO(aligned(indices), aligned(values), shape, has_duplicates=False, sorted=True)
        if parts := csr_parts(indices, values, shape):
            nothing = values[:0], np.zeros(0, np.intp), np.zeros(shape[0] + 1, np.intp)
            x = sparse.GCXS(nothing, shape, compressed_axes=(0,))
            x.indptr, x.indices, x.data = map(aligned, parts)
            yield "csr", x

    def other_sparse_forms(self, dense: Array) -> Forms:
        yield "DOK", sparse.DOK.from_numpy(dense)
        for count in range(dense.ndim > 1, dense.ndim):
            for axes in combinations(range(dense.ndim), count):
                yield f"GCXS {axes}", sparse.GCXS.from_numpy(dense, compressed_axes=axes or None)

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        if isinstance(x, sparse.COO):
            return "coo", x.coords.copy(), x.data.copy(), x.shape
        return "csr", csr_indices(x.indptr, x.indices), x.data.copy(), x.shape

    def sparse_values(self, x: Any) -> Any:
        return x.data

    def densify(self, x: Any) -> Array:
        return np.asarray(x.todense())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return np.asarray(x @ dense)

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        return sparse.GCXS.from_numpy(dense, (0,)) if layout == "csr" else sparse.COO.from_numpy(dense)

    def sparse_operations(self) -> Operations:
        return super().sparse_operations() | {
            "a sum with a native one": for_float32(lambda x: (x + type(x).from_numpy(x.todense())).todense()),
            "a row": for_float32(lambda x: x[3].todense()),
            "transposing": for_float32(lambda x: x.T.todense()),
            "concatenation": for_float32(lambda x: sparse.concatenate([x, x]).todense()),
            "pickling": lambda x: pickled(x).todense(),
        }
