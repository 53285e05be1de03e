import importlib.util
from operator import methodcaller
from typing import Any

import numpy as np

from interop.testing.kit import Forms, Kit, Views
from interop.testing.operations import Operations, pickled
from interop.testing.samples import Array, Shape, aligned, csr_indices, csr_parts, send, strided_views


class NativeKit(Kit):
    @property
    def has_sparse(self) -> bool:
        return importlib.util.find_spec("scipy") is not None

    def make(self, values: Array, device: str = "cpu") -> Any:
        return aligned(values)

    def views(self, values: Array, device: str = "cpu") -> Views:
        x = aligned(values)
        yield from strided_views(x, values, "reversed", "mirrored")
        yield "permuted", x.transpose(2, 0, 1), values.transpose(2, 0, 1)
        yield "broadcast", np.broadcast_to(x[:1], x.shape), np.broadcast_to(values[:1], x.shape)
        yield "unaligned", aligned(values, 1), values
        yield "off 64 bytes", aligned(values, 16), values
        frozen = aligned(values)
        frozen.flags.writeable = False
        yield "read-only", frozen, values
        if values.dtype.isbuiltin == 1:
            yield "big-endian", values.byteswap().view(values.dtype.newbyteorder()), values
        record = np.zeros(values.shape, [("tag", "u1"), ("field", values.dtype)])
        record["field"] = values
        yield "packed field", record["field"], values

    def is_tensor(self, x: Any) -> bool:
        return type(x) is np.ndarray

    def sparse_forms(self, indices: Array, values: Array, shape: Shape) -> Forms:
        import scipy.sparse

        coo = scipy.sparse.coo_array(shape, dtype=values.dtype)
        coo.coords, coo.data = tuple(map(aligned, indices)), aligned(values)
        yield "coo", coo
        if parts := csr_parts(indices, values, shape):
            csr = scipy.sparse.csr_array(shape, dtype=values.dtype)
            csr.indptr, csr.indices, csr.data = map(aligned, parts)
            csr.has_canonical_format = True
            yield "csr", csr

    def other_sparse_forms(self, dense: Array) -> Forms:
        import scipy.sparse

        if dense.ndim == 2:
            for name in ("coo", "csr", "csc", "bsr", "dia", "dok", "lil"):
                for kind in (f"{name}_array", f"{name}_matrix"):
                    yield kind, getattr(scipy.sparse, kind)(dense)
            yield "2 × 2 blocks", scipy.sparse.bsr_array(dense, blocksize=(2, 2))
        elif dense.ndim == 1:
            yield "1-d csr", scipy.sparse.csr_array(dense)
            yield "1-d dok", scipy.sparse.dok_array(dense)
        else:
            yield "n-d coo", scipy.sparse.coo_array(dense)

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        assert type(x).__name__ in ("coo_array", "csr_array")
        indices = np.stack(x.coords) if x.format == "coo" else csr_indices(x.indptr, x.indices)
        return x.format, indices, x.data.copy(), x.shape

    def sparse_values(self, x: Any) -> Any:
        return x.data

    def densify(self, x: Any) -> Array:
        return np.asarray(x.toarray())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return np.asarray(x @ dense)

    def flags_canonical(self, x: Any) -> bool | None:
        return bool(x.has_canonical_format)

    def operations(self) -> Operations:
        return super().operations() | {
            "concatenation": lambda x: np.concatenate([x, x], -1),
            "a cast": lambda x: x.astype(np.float32),
        }

    def make_own(self, values: Array, device: str = "cpu") -> Any:
        spoiled: list[Array] = []  # held, so that each try gets another address
        while (x := values.copy()).ctypes.data % 64 and len(spoiled) < 400:
            # No smaller than `x`, so that it cannot go into a gap and leave the next address as it was.
            spoiled += [x, np.empty(values.nbytes + 8 * (len(spoiled) % 6), np.uint8)]
        return x

    def later_moves(self) -> Operations:
        def grow(x: Any) -> None:
            shape = x.shape
            x.resize(64 * x.size, refcheck=False)
            x.resize(shape, refcheck=False)

        return {"resize": grow, "sending to a process": send}

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        import scipy.sparse

        return getattr(scipy.sparse, f"{layout}_array")(dense)

    def sparse_operations(self) -> Operations:
        import scipy.sparse

        return super().sparse_operations() | {
            "its index dtype": lambda x: (x.indices if x.format == "csr" else x.row).dtype.itemsize,
            "a sum with a native one": lambda x: (x + self.make_sparse(x.toarray(), x.format)).toarray(),
            "a product": lambda x: (x @ x.T).toarray(),
            "a row": lambda x: x[[3, 0]].toarray(),
            "sum": lambda x: x.sum(0),
            "max": lambda x: x.max(),
            "stacking": lambda x: scipy.sparse.vstack([x, x]).toarray(),
            "other formats": lambda x: tuple(x.asformat(name).toarray() for name in ("csc", "lil", "bsr")),
            "pickling": lambda x: pickled(x).toarray(),
        }

    def clean_ups(self) -> Operations:
        names = ("eliminate_zeros", "sum_duplicates", "sort_indices", "prune", "check_format")
        return {name: methodcaller(name) for name in names}
