import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from interop.testing.kit import Kit
from interop.testing.samples import Array, csr_indices, row_pointers, rows_in_order, strided_views

with warnings.catch_warnings(action="ignore"):  # torch's once-only notices about sparse tensors
    torch.zeros(1, 1).to_sparse_csr()


class NativeKit(Kit):
    def make(self, values: Array, device: str = "cpu") -> Any:
        result = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), device=device)
        if values.size:
            raw = torch.frombuffer(bytearray(values.tobytes()), dtype=torch.uint8)
            result.view(-1).view(torch.uint8).copy_(raw)
        return result

    def views(self, values: Array, device: str = "cpu") -> Iterator[tuple[str, Any, Array]]:
        x = self.make(values, device)
        for name, index in strided_views():
            yield name, x[index], values[index]
        yield "permuted", x.permute(2, 0, 1), values.transpose(2, 0, 1)
        yield "broadcast", x[:1].expand(x.shape), np.broadcast_to(values[:1], values.shape)
        yield "parameter", torch.nn.Parameter(x, requires_grad=x.is_floating_point()), values

    def read(self, x: Any) -> Array:
        dtype = np.dtype(str(x.dtype).removeprefix("torch."))
        plain = torch.empty(x.shape, dtype=x.dtype).copy_(x.detach())
        raw = plain.view(-1).view(torch.uint8).numpy().tobytes() if plain.numel() else b""
        return np.frombuffer(raw, dtype).reshape(tuple(x.shape))

    def address(self, x: Any) -> int:
        return int(x.data_ptr())

    def device(self, x: Any) -> str:
        return str(x.device)

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor)

    def operate(self, x: Any) -> Array:
        return self.read(torch.stack([x, x])[1])

    def overwrite(self, x: Any) -> bool:
        x.detach().zero_()
        return True

    def sparse_forms(
        self, indices: Array, values: Array, shape: tuple[int, ...]
    ) -> Iterator[tuple[str, Any]]:
        options = {"size": shape, "check_invariants": False}
        yield (
            "coo",
            torch.sparse_coo_tensor(self.make(indices), self.make(values), is_coalesced=True, **options),
        )
        if rows_in_order(indices, shape):
            parts = map(self.make, (row_pointers(indices[0], shape[0]), indices[1], values))
            yield "csr", torch.sparse_csr_tensor(*parts, **options)

    def other_sparse_forms(self, dense: Array) -> Iterator[tuple[str, Any]]:
        x = self.make(dense)
        for sparse_dims in range(1, dense.ndim + 1):
            yield f"coo with {sparse_dims} sparse dimensions", x.to_sparse(sparse_dims)
        for dense_dims in range(dense.ndim - 1):
            for layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
                block = (2, 2) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
                yield (
                    f"{layout}, {dense_dims} dense",
                    x.to_sparse(layout=layout, blocksize=block, dense_dim=dense_dims),
                )

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, tuple[int, ...]]:
        if x.layout is torch.sparse_coo:
            assert x._indices().is_contiguous()
            return "coo", self.read(x._indices()), self.read(x._values()), tuple(x.shape)
        indices = csr_indices(self.read(x.crow_indices()), self.read(x.col_indices()))
        return "csr", indices, self.read(x.values()), tuple(x.shape)

    def sparse_values(self, x: Any) -> Any:
        return x._values() if x.layout is torch.sparse_coo else x.values()

    def densify(self, x: Any) -> Array:
        return self.read(x.to_dense())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return self.read(x @ self.make(dense, self.device(x)))

    def flags_canonical(self, x: Any) -> bool | None:
        return bool(x.is_coalesced()) if x.layout is torch.sparse_coo else None
