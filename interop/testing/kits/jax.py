from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse

from interop.testing.kit import Kit
from interop.testing.samples import Array, aligned, csr_indices, row_pointers, rows_in_order


class NativeKit(Kit):
    pads_with_large_indices = True

    def make(self, values: Array, device: str = "cpu") -> Any:
        kind, _, index = device.partition(":")
        return jax.device_put(aligned(values), jax.devices(kind)[int(index or 0)]).block_until_ready()

    def address(self, x: Any) -> int:
        return int(x.unsafe_buffer_pointer())

    def device(self, x: Any) -> str:
        device = (x if isinstance(x, jax.Array) else x.data).device
        return f"{device.platform.replace('gpu', 'cuda')}:{device.local_hardware_id}".replace("cpu:0", "cpu")

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, jax.Array)

    def operate(self, x: Any) -> Array:
        return self.read(jnp.copy(x))

    def overwrite(self, x: Any) -> bool:
        return False

    def sparse_forms(
        self, indices: Array, values: Array, shape: tuple[int, ...]
    ) -> Iterator[tuple[str, Any]]:
        options = {"shape": shape, "indices_sorted": True, "unique_indices": True}
        yield "coo", sparse.BCOO((self.make(values), self.make(indices.T)), **options)
        if rows_in_order(indices, shape):
            parts = values, indices[1], row_pointers(indices[0], shape[0])
            yield "csr", sparse.BCSR(tuple(map(self.make, parts)), **options)

    def other_sparse_forms(self, dense: Array) -> Iterator[tuple[str, Any]]:
        room = dense.size + 3
        for batch in range(dense.ndim):
            for trailing in range(dense.ndim - batch):
                options = {"n_batch": batch, "n_dense": trailing, "nse": room}
                yield f"BCOO {options}", jax.jit(partial(sparse.BCOO.fromdense, **options))(dense)
                if dense.ndim - batch - trailing == 2:
                    yield f"BCSR {options}", jax.jit(partial(sparse.BCSR.fromdense, **options))(dense)
        if dense.ndim == 2:
            for kind in (sparse.COO, sparse.CSR, sparse.CSC):
                yield kind.__name__, kind.fromdense(dense, nse=room)

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, tuple[int, ...]]:
        if isinstance(x, sparse.BCOO):
            return "coo", self.read(x.indices).T, self.read(x.data), x.shape
        return "csr", csr_indices(self.read(x.indptr), self.read(x.indices)), self.read(x.data), x.shape

    def sparse_values(self, x: Any) -> Any:
        return x.data

    def densify(self, x: Any) -> Array:
        return np.asarray(x.todense())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return np.asarray(x @ self.make(dense, self.device(x)))

    def flags_canonical(self, x: Any) -> bool | None:
        return bool(x.indices_sorted and x.unique_indices)
